// weft run
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.hpp"
#include "base/settings.hpp"
#include "commands.hpp"

namespace weft::tool {
namespace {

struct Variable {
  std::string name;
  std::string value;
};

// The provider lies beside this program's own folder, in an installed tree and in a build tree alike.
std::string provider_path() {
  const std::filesystem::path root = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const std::filesystem::path provider = root / "lib/libfabric/libweft-fi.so";
  if (!std::filesystem::exists(provider)) {
    fail(Errc::unsupported, "the libfabric provider {} is missing; Weft builds it where libfabric's headers are found",
         provider.string());
  }
  const char* const others = std::getenv("FI_PROVIDER_PATH");
  const std::string folder = provider.parent_path();
  return others == nullptr || *others == '\0' ? folder : fmt::format("{}:{}", others, folder);
}

// Open MPI passes a variable to other hosts only if it is named. MPICH passes all.
std::string names_to_forward() {
  std::vector<std::string> names = {"FI_PROVIDER_PATH", "FI_PROVIDER"};
  for (const Setting& setting : setting_table()) {
    if (std::getenv(setting.variable().c_str()) != nullptr) names.push_back(setting.variable());
  }
  return fmt::to_string(fmt::join(names, ";"));
}

std::vector<Variable> variables_for(const std::vector<std::string>& command) {
  std::vector<Variable> variables = {
      {"FI_PROVIDER", "weft"},
      {"OMPI_MCA_pml", "cm"},  // Open MPI's messages
      {"OMPI_MCA_mtl", "ofi"},
      {"OMPI_MCA_mtl_ofi_provider_include", "weft"},
      {"OMPI_MCA_osc", "rdma"},  // its one-sided calls
      {"OMPI_MCA_osc_rdma_btls", "ofi"},
      {"OMPI_MCA_btl", "ofi,self"},
      {"OMPI_MCA_btl_ofi_provider_include", "weft"},
      {"MPIR_CVAR_CH4_NETMOD", "ofi"},  // MPICH, without its own shared memory
      {"MPIR_CVAR_NOLOCAL", "1"},
  };
  // Open MPI refuses this list together with -x.
  if (std::ranges::find(command, "-x") == command.end()) {
    variables.push_back({"OMPI_MCA_mca_base_env_list", names_to_forward()});
  } else {
    fmt::print(stderr, "weft run: since the command has -x, ranks on other hosts need an -x for each of {}\n",
               names_to_forward());
  }
  for (Variable& variable : variables) {
    if (const char* const chosen = std::getenv(variable.name.c_str())) variable.value = chosen;
  }
  variables.insert(variables.begin(), {"FI_PROVIDER_PATH", provider_path()});
  return variables;
}

}  // namespace

void run_with_provider(std::vector<std::string> command) {
  for (const auto& [name, value] : variables_for(command)) {
    if (command.empty()) fmt::print("{}={}\n", name, value);
    if (setenv(name.c_str(), value.c_str(), 1) != 0) fail_errno("setenv");
  }
  if (command.empty()) return;
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(arguments[0], arguments.data());
  fail(Errc::invalid_argument, "cannot run {}: {}", printable(command[0]), errno_text(errno));
}

}  // namespace weft::tool
