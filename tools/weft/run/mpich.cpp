#include "run/mpich.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <fstream>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft::tool {
namespace {

// MPICH reads each of its variables under three prefixes.
std::string cvar(const CommandLine& line, std::string_view name) {
  for (const char* prefix : {"MPIR_CVAR_", "MPIR_PARAM_", "MPICH_"}) {
    const std::string value = line.value_of(fmt::format("{}{}", prefix, name));
    if (!value.empty()) return boost::algorithm::to_lower_copy(value);
  }
  return {};
}

bool pretends_several_hosts(const CommandLine& line) {
  const auto is_on = [&](const char* name) {
    const std::string value = cvar(line, name);
    return !value.empty() && list_allows("^0,no,off,false", value);
  };
  return std::ranges::any_of(std::array{"NOLOCAL", "NO_LOCAL", "ODD_EVEN_CLIQUES"}, is_on) ||
         (is_on("NUM_CLIQUES") && cvar(line, "NUM_CLIQUES") != "1");
}

// False if that cannot be told.
bool is_on_one_host(const CommandLine& line) {
  // This is a rank, and the first speaks for all.
  if (line.launcher.empty())
    return environment("PMI_RANK") == "0" && environment("MPI_LOCALNRANKS") == environment("PMI_SIZE");
  if (line.launcher.extension() == ".gforker") return true;
  if (line.launcher.filename() == "srun") {
    return line.option({"-N", "--nodes"}).value_or(environment("SLURM_JOB_NUM_NODES")) == "1" ||
           std::ranges::count(line.options, "-N1") != 0;
  }
  if (!line.launcher.filename().native().ends_with(".hydra") || line.option({"-host", "-configfile"})) return false;
  std::vector<std::string> entries = split(line.option({"-hosts", "-hostlist"}).value_or(""), ",");
  std::string file =
      line.option({"-f", "-hostfile", "-machinefile", "-machine"}).value_or(environment("HYDRA_HOST_FILE"));
  if (file.empty() && entries.empty()) {  // then it asks the batch system
    if (!environment("SLURM_NODELIST").empty()) return environment("SLURM_JOB_NUM_NODES") == "1";
    return std::ranges::all_of(
        std::array{"PBS_NODEFILE", "LSB_MCPU_HOSTS", "PE_HOSTFILE", "LOADL_HOSTFILE", "COBALT_NODEFILE"},
        [](const char* name) { return environment(name).empty(); });
  }
  std::error_code error;
  if (std::filesystem::is_regular_file(file, error)) {  // a pipe can be read only once
    std::ifstream text(file);
    for (std::string entry; std::getline(text, entry);) entries.push_back(entry.substr(0, entry.find('#')));
  }
  std::set<std::string> hosts;
  for (const std::string& entry : entries) {
    if (const auto words = split(entry, ": \t"); !words.empty()) hosts.insert(words.front());
  }
  return hosts.size() == 1;
}

// Why the network module of that name cannot carry the job over Weft; empty if it can.
std::string module_obstacle(const Job& job, std::string_view module, const Door& door) {
  const bool is_ucx = module == "ucx";
  if (job.mpi() == Mpi::mpich && !job.mpi_library().imports.contains(is_ucx ? "ucp_init_version" : "fi_getinfo")) {
    return fmt::format("this MPICH was built without {}", is_ucx ? "UCX" : "libfabric");
  }
  const std::string chosen = cvar(job.line(), "CH4_NETMOD");
  if (chosen.empty() || chosen == module) return door.obstacle;
  return fmt::format("MPIR_CVAR_CH4_NETMOD={} leaves out {}", printable(chosen), module);
}

// The one that the provider was built for. Intel's own comes first in LD_LIBRARY_PATH.
std::filesystem::path system_libfabric(const Door& provider) {
  for (const auto& library : libraries_of(provider.library, false).value_or(std::vector<std::filesystem::path>())) {
    if (library.filename() == "libfabric.so.1") return library;
  }
  return "libfabric.so.1";
}

// These MPIs offer FI_MR_ALLOCATED only to a provider that demands it, but a window keeps its pages in any case.
void allow_rdma(const Job& job, Variables& variables) {
  if (job.mpi() != Mpi::unknown) variables.add_defaults({{"WEFT_PROVIDER_PINS", "yes"}});
}

}  // namespace

// Unless it is told, MPICH takes the first module that it was built with, and one that it lacks is fatal. It has no
// setting for the provider, but takes the first of those that offer most.
Remark configure_mpich(const Job& job, const Doors& doors, Variables& variables) {
  const std::string no_ucx = module_obstacle(job, "ucx", doors.ucp);
  const std::string no_ofi = module_obstacle(job, "ofi", doors.provider);
  if (!no_ucx.empty() && !no_ofi.empty()) return unused_because(fmt::format("{}; {}", no_ucx, no_ofi));
  // Where the MPI is unknown, only --via is reason enough to name a module.
  const bool may_name = job.mpi() == Mpi::mpich || !doors.ucp.offered() || !doors.provider.offered();
  if (may_name && no_ucx != no_ofi && cvar(job.line(), "CH4_NETMOD").empty()) {
    variables.add_defaults({{"MPIR_CVAR_CH4_NETMOD", no_ucx.empty() ? "ucx" : "ofi"}});
  }
  if (no_ofi.empty()) allow_rdma(job, variables);
  // With CMA, MPICH 5.0 finalizes with acknowledgements unsent, so a rank that has thousands of sends under way hangs.
  // Below this size its other path is no slower.
  if (cvar(job.line(), "CH4_IPC_CMA_P2P_THRESHOLD").empty()) {
    variables.add_defaults({{"MPIR_CVAR_CH4_IPC_CMA_P2P_THRESHOLD", "131072"}});
  }
  // One that was built for UCX alone has no shared memory of its own.
  const bool has_own_shm = job.mpi() != Mpi::mpich || job.mpi_library().imports.contains("fi_getinfo");
  if (!has_own_shm || !is_on_one_host(job.line()) || pretends_several_hosts(job.line())) return {};
  return unused_because(
      "within a host MPICH takes its own shared memory; MPIR_CVAR_NOLOCAL=1 turns that off, but then each rank "
      "believes "
      "that it is alone there");
}

Remark configure_intel_mpi(const Job& job, const Doors& doors, Variables& variables) {
  if (!doors.provider.open()) return unused_because(doors.provider.obstacle);
  const CommandLine& line = job.line();
  const std::string provider = line.value_of("I_MPI_OFI_PROVIDER");
  if (!list_allows(provider, "weft")) {
    return unused_because(fmt::format("I_MPI_OFI_PROVIDER={} leaves out weft", printable(provider)));
  }
  const std::string fabrics = line.value_of("I_MPI_FABRICS");
  if (fabrics == "shm") return unused_because("I_MPI_FABRICS=shm leaves out libfabric");
  variables.add_defaults({
      {"I_MPI_OFI_LIBRARY_INTERNAL", "0"},
      {"I_MPI_OFI_LIBRARY", system_libfabric(doors.provider)},
      {"I_MPI_OFI_PROVIDER", "weft"},
      {"I_MPI_FABRICS", "ofi"},  // within a host too
  });
  allow_rdma(job, variables);
  // Intel MPI sends an accumulate to wrong addresses if it has to split it, as Weft's limit of 4 KiB makes it do.
  variables.add_defaults({{"MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "0"}});
  if (!fabrics.starts_with("shm") || !is_on_one_host(line)) return {};
  return unused_because(
      fmt::format("I_MPI_FABRICS={} keeps one host's ranks on Intel's shared memory", printable(fabrics)));
}

}  // namespace weft::tool
