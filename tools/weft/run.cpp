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
#include "open_mpi.hpp"

namespace weft::tool {
namespace {

struct Variable {
  std::string name;
  std::string value;
};
using Variables = std::vector<Variable>;

// The libraries that the job is offered. An empty path stands for one that it is not.
struct Doors {
  std::filesystem::path ucp;
  std::filesystem::path provider;
};

std::string_view value_of(const char* variable) {
  const char* const value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

Variable extended(const char* variable, std::string_view separator, const std::string& more) {
  const std::string_view present = value_of(variable);
  return {variable, present.empty() ? more : fmt::format("{}{}{}", present, separator, more)};
}

// Adds `more` to `variables`, each with the user's value if it is set.
void add_defaults(Variables& variables, const Variables& more) {
  for (const auto& [name, value] : more) {
    const char* const chosen = std::getenv(name.c_str());
    variables.push_back({name, chosen == nullptr ? value : chosen});
  }
}

// They lie beside this program's own folder, in an installed tree and in a build tree alike.
Doors find_doors(Via via) {
  const std::filesystem::path root = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const Doors doors{root / "lib/weft/libucp.so.0", root / "lib/libfabric/libweft-fi.so"};
  const bool has_ucp = via != Via::ofi && exists(doors.ucp);
  const bool has_provider = via != Via::ucp && exists(doors.provider);
  if (!has_ucp && !has_provider) {
    std::vector<std::string> reasons;
    const auto missing = [&](const char* what, const std::filesystem::path& path, const char* headers) {
      reasons.push_back(
          fmt::format("{} {} is missing; Weft builds it where {}'s headers are found", what, path.string(), headers));
    };
    if (via != Via::ofi) missing("the UCP library", doors.ucp, "UCX");
    if (via != Via::ucp) missing("the libfabric provider", doors.provider, "libfabric");
    fail(Errc::unsupported, "{}", fmt::join(reasons, "; and "));
  }
  // The loader splits LD_PRELOAD at either, and knows no escape.
  if (has_ucp && root.string().find_first_of(" :") != std::string::npos) {
    const std::string reason = fmt::format(
        "{} cannot be preloaded, since its path has a space or a colon; move Weft elsewhere", doors.ucp.string());
    if (!has_provider) fail(Errc::unsupported, "{}", reason);
    fmt::print(stderr, "weft run: using only the libfabric provider: {}\n", reason);
    return {.provider = doors.provider};
  }
  return {has_ucp ? doors.ucp : "", has_provider ? doors.provider : ""};
}

// Whether the user's list of Open MPI's components for messages leaves UCX out. A leading ^ negates such a list.
bool user_rules_out_ucx() {
  const std::string_view list = value_of("OMPI_MCA_pml");
  return !list.empty() && list.starts_with('^') == (list.find("ucx") != std::string_view::npos);
}

// There is no answer where the choice has to be left to Open MPI.
std::optional<bool> open_mpi_takes_ucp(const Doors& doors, const std::vector<std::string>& command) {
  if (doors.ucp.empty() || doors.provider.empty()) return !doors.ucp.empty();
  if (user_rules_out_ucx()) return false;
  return command.empty() ? std::nullopt : open_mpi_has_ucx(command.front());
}

Variables for_open_mpi(const Doors& doors, const std::vector<std::string>& command) {
  const std::optional<bool> takes_ucp = open_mpi_takes_ucp(doors, command);
  if (takes_ucp == false) {
    return {
        {"OMPI_MCA_pml", "cm"},  // messages
        {"OMPI_MCA_mtl", "ofi"},
        {"OMPI_MCA_mtl_ofi_provider_include", "weft"},
        {"OMPI_MCA_osc", "rdma"},  // one-sided calls
        {"OMPI_MCA_osc_rdma_btls", "ofi"},
        {"OMPI_MCA_btl", "ofi,self"},
        {"OMPI_MCA_btl_ofi_provider_include", "weft"},
    };
  }
  // Asking for a component that was not built is fatal, so these lists say what to leave out, and Open MPI takes the
  // best of the rest. They also replace the lists of its configuration file, where Debian rules out UCX and libfabric.
  Variables variables = {
      {"OMPI_MCA_pml", takes_ucp == true ? "ucx" : "^ob1"},  // ucx ranks above cm, which is libfabric's
      {"OMPI_MCA_opal_common_ucx_tls", "any"},               // or it takes UCX only on Mellanox's adapters
      {"OMPI_MCA_opal_common_ucx_devices", "any"},
      {"OMPI_MCA_osc", "^portals4"},              // sm has to stay, for shared windows
      {"OMPI_MCA_osc_rdma_priority", "20"},       // below ucx in version 4 too
      {"OMPI_MCA_btl", "^ofi,openib,uct,usnic"},  // ofi sleeps for a second as it closes, even if it was not used
      {"OMPI_MCA_memory", "^patcher"},  // Weft needs no hooks on munmap, and OpenSHMEM 4.1 crashes in them at exit
  };
  if (!doors.provider.empty()) {
    variables.push_back({"OMPI_MCA_mtl", "^portals4,psm,psm2"});
    variables.push_back({"OMPI_MCA_mtl_ofi_provider_include", "weft"});
  }
  return variables;
}

// Unless it is told, MPICH takes the first module that it was built with. It has no list to choose from.
Variables for_mpich(const Doors& doors) {
  Variables variables;
  if (doors.ucp.empty()) variables.push_back({"MPIR_CVAR_CH4_NETMOD", "ofi"});
  if (doors.provider.empty()) variables.push_back({"MPIR_CVAR_CH4_NETMOD", "ucx"});
  variables.push_back({"MPIR_CVAR_NOLOCAL", "1"});  // without its own shared memory
  return variables;
}

std::vector<std::string> names_to_forward(const Doors& doors) {
  std::vector<std::string> names;
  if (!doors.provider.empty()) names = {"FI_PROVIDER_PATH", "FI_PROVIDER"};
  if (!doors.ucp.empty()) {
    names.insert(names.end(), {"LD_PRELOAD", "ASAN_OPTIONS"});
    for (char* const* entry = environ; *entry != nullptr; ++entry) {
      const std::string_view text = *entry;
      if (text.starts_with("UCX_")) names.emplace_back(text.substr(0, text.find('=')));
    }
  }
  for (const Setting& setting : setting_table()) {
    if (std::getenv(setting.variable().c_str()) != nullptr) names.push_back(setting.variable());
  }
  return names;
}

// Open MPI passes a variable to other hosts only if it is named. MPICH passes all.
void add_forwarding(Variables& variables, const Doors& doors, const std::vector<std::string>& command) {
  constexpr const char* list = "OMPI_MCA_mca_base_env_list";
  const std::vector<std::string> names = names_to_forward(doors);
  const auto joined = [&](std::string_view separator) { return fmt::to_string(fmt::join(names, separator)); };
  // Open MPI 4 refuses the list together with -x.
  const bool has_x = std::ranges::find(command, "-x") != command.end();
  if (doors.ucp.empty()) {
    if (has_x) {
      fmt::print(stderr, "weft run: since the command has -x, ranks on other hosts need an -x for each of {}\n",
                 joined(";"));
    } else {
      add_defaults(variables, {{list, joined(";")}});
    }
  } else if (has_x && std::getenv(list) == nullptr) {
    // Where version 4 keeps the -x of its configuration files, and the patterns that version 5 always passes on.
    variables.push_back(extended("OMPI_MCA_mca_base_env_list_internal", ";", joined(";")));
    variables.push_back(extended("PMIX_MCA_pmdl_ompi_include_envars", ",", "OMPI_*,OPAL_*," + joined(",")));
  } else {
    // A list of the user's has to grow: a rank without the preload would run on UCX, and reach no other.
    const std::string_view chosen = value_of("OMPI_MCA_mca_base_env_list_delimiter");
    const std::string_view separator = chosen.empty() ? ";" : chosen;
    variables.push_back(extended(list, separator, joined(separator)));
  }
}

Variables variables_for(const Doors& doors, const std::vector<std::string>& command) {
  Variables variables;
  if (!doors.ucp.empty()) {
    variables.push_back(extended("LD_PRELOAD", ":", doors.ucp));
    // AddressSanitizer refuses to start behind any preload, though this one replaces nothing that it watches.
    variables.push_back(extended("ASAN_OPTIONS", ":", "verify_asan_link_order=0"));
  }
  if (!doors.provider.empty()) {
    variables.push_back(extended("FI_PROVIDER_PATH", ":", doors.provider.parent_path()));
    add_defaults(variables, {{"FI_PROVIDER", "weft"}});
  }
  add_defaults(variables, for_open_mpi(doors, command));
  add_defaults(variables, for_mpich(doors));
  add_forwarding(variables, doors, command);
  return variables;
}

}  // namespace

void run_on_weft(Via via, std::vector<std::string> command) {
  for (const auto& [name, value] : variables_for(find_doors(via), command)) {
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
