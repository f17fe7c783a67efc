#include "run/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "base/error.hpp"
#include "run/variables.hpp"

namespace weft::tool {
namespace {

bool is_mpi_library(const Binary& binary) { return binary.exports.contains("PMPI_Init"); }

// MPI's bindings for other languages, and profilers, import every call that there is, and make none of their own.
bool passes_calls_on(const Binary& library) {
  const std::string name = library.path.filename();
  return library.exports.contains("MPI_Init") || name.starts_with("libmpi_") || name.starts_with("libmpifort") ||
         name.starts_with("liboshmem");
}

bool is_mpi_call(std::string_view symbol) {
  if (symbol.starts_with('P') || symbol.starts_with('p')) symbol.remove_prefix(1);
  return boost::algorithm::istarts_with(symbol, "mpi_") || boost::algorithm::istarts_with(symbol, "mpix_");
}

}  // namespace

Job::Job(CommandLine line) : line_(std::move(line)) {
  if (line_.programs.empty()) doubt_ = "no program is named";
  // This is a rank, and those of the other programs must come to the same choice.
  if (const std::string parts = environment("OMPI_NUM_APP_CTX"); line_.launcher.empty() && !parts.empty()) {
    if (parts != "1") doubt_ = "the job has several programs";
  }
  for (const std::filesystem::path& program : line_.programs) add_program(program);

  // An interpreter links no MPI, but the tools beside its launcher do. srun lies beside those of any.
  const std::string launcher = line_.launcher.filename();
  if (mpi_ != Mpi::unknown || launcher.empty() || launcher == "srun") return;
  const std::filesystem::path folder = line_.launcher.parent_path();
  if (!launcher.ends_with(".hydra")) {
    adopt(read_with_libraries(folder / "ompi_info"));
  } else if (!adopt(read_with_libraries(folder / "mpichversion"))) {
    adopt(read_with_libraries(folder / "../lib/libmpi.so.12"));
  }
}

void Job::add_program(const std::filesystem::path& program) {
  std::vector<Binary> binaries = read_with_libraries(program);
  const std::string name = printable(program.filename().native());
  if (program.empty()) {
    doubt_ = "its program was not found";
  } else if (std::ranges::none_of(binaries, is_mpi_library)) {
    doubt_ = fmt::format("{} may load or start any code", name);
  }
  for (const Binary& binary : binaries) {
    bool uses_mpi = &binary == &binaries.front();
    if (!uses_mpi && passes_calls_on(binary)) continue;
    for (const std::string& symbol : binary.imports) {
      if (!is_mpi_call(symbol)) continue;
      calls_.insert(symbol);
      uses_mpi = true;
    }
    // Many libraries open others, but one that has no use for MPI has no plug-ins that do.
    if (uses_mpi && doubt_.empty() && (binary.imports.contains("dlopen") || binary.imports.contains("dlmopen"))) {
      doubt_ = fmt::format("{} may load more code", printable(binary.path.filename().native()));
    }
  }
  if (mpi_ == Mpi::unknown) adopt(std::move(binaries));
}

bool Job::adopt(std::vector<Binary> binaries) {
  binaries_ = std::move(binaries);
  mpi_index_ = std::ranges::find_if(binaries_, is_mpi_library) - binaries_.begin();
  if (mpi_index_ == binaries_.size()) return false;
  const auto& exports = mpi_library().exports;
  if (exports.contains("ompi_mpi_comm_world")) {
    mpi_ = Mpi::open_mpi;
  } else if (exports.contains("I_MPI_Check_image_status") || exports.contains("impi_malloc")) {
    mpi_ = Mpi::intel;
  } else if (exports.contains("MPII_Version_device") || exports.contains("MPIR_Dup_fn")) {
    mpi_ = Mpi::mpich;
  }
  return true;
}

bool Job::mpi_exports(std::string_view symbol) const {
  return std::ranges::any_of(binaries_, [&](const Binary& binary) { return binary.exports.contains(symbol); });
}

bool Job::imports(std::string_view symbol) const {
  return std::ranges::any_of(binaries_, [&](const Binary& binary) { return binary.imports.contains(symbol); });
}

std::string Job::call_among(std::span<const std::string_view> prefixes) const {
  for (const std::string& call : calls_) {
    const std::string_view name = std::string_view(call).substr(call.find_first_of("Mm"));  // PMPI_ counts as MPI_
    const auto begins = [&](std::string_view prefix) { return boost::algorithm::istarts_with(name, prefix); };
    if (std::ranges::any_of(prefixes, begins)) return call;
  }
  return {};
}

}  // namespace weft::tool
