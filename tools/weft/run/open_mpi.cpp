#include "run/open_mpi.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/text.hpp"

namespace weft::tool {
namespace {

using namespace std::string_view_literals;

// In the order of their speed on Weft. ucx takes the UCP library; cm (by mtl/ofi) and ob1 (by btl/ofi) the provider.
enum class Pml { ucx, cm, ob1 };

// Only ob1 has all of these: communicators without a parent, and fault tolerance. They came with version 5.
constexpr std::array newer_calls{"mpi_session_"sv,
                                 "mpi_comm_create_from_group"sv,
                                 "mpi_intercomm_create_from_group"sv,
                                 "mpix_comm_"sv,
                                 "mpi_comm_revoke"sv,
                                 "mpi_comm_shrink"sv,
                                 "mpi_comm_agree"sv};
// They bring in programs that the command does not name, and that must have the same PML.
constexpr std::array joining_calls{"mpi_comm_spawn"sv, "mpi_comm_connect"sv, "mpi_comm_accept"sv, "mpi_comm_join"sv};
// mtl/ofi delivers nothing to one whose datatype has gaps. In version 4 it also never completes the MPI_Ssend.
constexpr std::array matched_receives{"mpi_mrecv"sv, "mpi_imrecv"sv};
constexpr std::array window_calls{"mpi_win_"sv};

// A component is built into a library, or is a file. Asking ompi_info would take as long as a short job does.
bool is_built(const Job& job, std::string_view framework, std::string_view component) {
  const std::string name = fmt::format("mca_{}_{}", framework, component);
  if (job.mpi_exports(name + "_component")) return true;
  std::vector<std::string> folders = split(job.line().value_of("OMPI_MCA_mca_base_component_path"), ":");
  if (folders.empty()) {
    const std::filesystem::path beside = canonical(job.mpi_library().path).parent_path() / "openmpi";
    folders = {beside, beside / "lib/openmpi3"};  // the second is Debian's
  }
  return std::ranges::any_of(
      folders, [&](const std::filesystem::path& each) { return access((each / (name + ".so")).c_str(), F_OK) == 0; });
}

bool knows_components(const Job& job) { return job.mpi() == Mpi::open_mpi && is_built(job, "pml", "ob1"); }

std::string component_obstacle(const Job& job, std::string_view framework, std::string_view component) {
  const std::string list = job.line().value_of(fmt::format("OMPI_MCA_{}", framework));
  if (!list_allows(list, component)) {
    return fmt::format("Open MPI's {}={} leaves out {}", framework, printable(list), component);
  }
  if (!knows_components(job) || is_built(job, framework, component)) return {};
  return fmt::format("this Open MPI was built without {}", component == "ofi" ? "libfabric" : component);
}

// Open MPI has one list of providers to include and one to exclude, each under three names, and refuses to have both.
std::string provider_list(const CommandLine& line, std::string_view kind) {
  for (const char* owner : {"opal_common", "mtl", "btl"}) {
    std::string list = line.value_of(fmt::format("OMPI_MCA_{}_ofi_provider_{}", owner, kind));
    if (!list.empty()) return list;
  }
  return {};
}

std::string provider_list_obstacle(const CommandLine& line) {
  const std::string include = provider_list(line, "include");
  if (!list_allows(include, "weft")) {
    return fmt::format("Open MPI's ofi_provider_include={} leaves out weft", printable(include));
  }
  return list_allows('^' + provider_list(line, "exclude"), "weft") ? "" : "Open MPI's ofi_provider_exclude names weft";
}

// Why that PML cannot carry the job over Weft; empty if it can.
std::string obstacle_to(Pml pml, const Job& job, const Doors& doors) {
  const CommandLine& line = job.line();
  const std::string mtl = line.value_of("OMPI_MCA_mtl");
  const bool asks_for_mtl = mtl == "ofi" && line.value_of("OMPI_MCA_pml").empty() && doors.provider.offered();
  std::vector<std::string> found;
  if (pml == Pml::ucx) {
    found = {doors.ucp.obstacle, component_obstacle(job, "pml", "ucx")};
  } else {
    const bool is_cm = pml == Pml::cm;
    found = {doors.provider.obstacle, component_obstacle(job, "pml", is_cm ? "cm" : "ob1"),
             component_obstacle(job, is_cm ? "mtl" : "btl", "ofi"), provider_list_obstacle(line)};
  }
  if (asks_for_mtl && pml != Pml::cm) found.emplace_back("Open MPI's mtl=ofi asks for pml cm");
  std::erase(found, "");
  return found.empty() ? "" : found.front();
}

// The call of the job's that goes wrong on that PML; empty if none is known.
std::string broken_call(Pml pml, const Job& job) {
  if (pml == Pml::ob1) return {};
  const std::string call = job.call_among(newer_calls);
  return call.empty() && pml == Pml::cm ? job.call_among(matched_receives) : call;
}

// Why that PML might be wrong for the job; empty if it is known to be right.
std::string risk_of(Pml pml, const Job& job) {
  const bool is_old = job.mpi() == Mpi::open_mpi && !job.mpi_exports("MPI_Session_init");
  if (pml == Pml::ob1) return {};
  // A rank that has lost the preload runs on UCX itself, and crashes on the others' addresses.
  if (pml == Pml::ucx && job.line().may_drop_variables)
    return "a script or `env` starts its ranks, and may replace LD_PRELOAD";
  if (pml == Pml::ucx && is_old) return {};
  std::string call = broken_call(pml, job);
  if (call.empty()) call = job.call_among(joining_calls);
  if (!call.empty()) return "the job calls " + call;
  return job.line().option({"--with-ft"}) ? "the job asks for fault tolerance" : job.doubt();
}

// Asking for a component that was not built is fatal, so these lists say what to leave out, and Open MPI takes the best
// of the rest. They also replace the lists of its configuration file, where Debian rules out UCX and libfabric.
void select(Pml pml, const Job& job, Variables& variables) {
  constexpr const char* without_ofi = "^ofi,openib,uct,usnic";  // ofi sleeps for a second as it closes, even if unused
  const bool known = knows_components(job);
  if (pml == Pml::ucx) {
    return variables.add_defaults({
        {"OMPI_MCA_pml", known ? "ucx" : "^cm"},
        {"OMPI_MCA_opal_common_ucx_tls", "any"},  // or it takes UCX only on Mellanox's adapters
        {"OMPI_MCA_opal_common_ucx_devices", "any"},
        {"OMPI_MCA_osc", "^portals4"},         // sm has to stay, for shared windows
        {"OMPI_MCA_osc_rdma_priority", "20"},  // below ucx in version 4 too
        {"OMPI_MCA_btl", without_ofi},
        {"OMPI_MCA_memory", "^patcher"},  // Weft needs no hooks on munmap, and OpenSHMEM 4.1 crashes in them at exit
    });
  }
  if (provider_list(job.line(), "include").empty() && provider_list(job.line(), "exclude").empty()) {
    variables.add_defaults(
        {{"OMPI_MCA_mtl_ofi_provider_include", "weft"}, {"OMPI_MCA_btl_ofi_provider_include", "weft"}});
  }
  if (pml == Pml::cm) {
    variables.add_defaults({{"OMPI_MCA_pml", known ? "cm" : "^ucx"}, {"OMPI_MCA_mtl", known ? "ofi" : "^psm,psm2"}});
    if (job.doubt().empty() && job.call_among(window_calls).empty()) {
      return variables.add_defaults({{"OMPI_MCA_btl", without_ofi}, {"OMPI_MCA_osc", "^portals4,ucx"}});
    }
  } else {
    variables.add_defaults({
        {"OMPI_MCA_pml", known ? "ob1" : "^cm,ucx"},
        {"OMPI_MCA_mtl", "^ofi"},        // in case the user's list of PMLs lets cm in
        {"OMPI_MCA_btl_ofi_mode", "2"},  // messages too
    });
  }
  constexpr const char* between_tcp_and_ofi = "200";
  variables.add_defaults({
      {"OMPI_MCA_btl", "^openib,portals4,uct,ugni,usnic"},
      {"OMPI_MCA_btl_sm_exclusivity", between_tcp_and_ofi},  // so that ofi is taken within a host too
      {"OMPI_MCA_btl_smcuda_exclusivity", between_tcp_and_ofi},
      {"OMPI_MCA_btl_vader_exclusivity", between_tcp_and_ofi},
      {"OMPI_MCA_osc", "^portals4,ucx"},
      {"OMPI_MCA_osc_rdma_btls", "ofi"},
  });
}

// What a user who insists on that PML should know.
Remark warning_of(Pml pml, const Job& job) {
  const std::string call = broken_call(pml, job);
  if (pml == Pml::ucx) {
    if (call.empty()) return {};
    return {fmt::format("{} will not work", call), "Open MPI's pml ucx lacks it; --via ofi has it"};
  }
  return {call.empty() ? "MPI_Mrecv may lose data" : fmt::format("{} may go wrong", call),
          "Open MPI's pml cm and mtl ofi deliver nothing to a matched receive with gaps, and cannot revoke; leave pml "
          "and mtl unset"};
}

}  // namespace

Remark configure_open_mpi(const Job& job, const Doors& doors, Variables& variables) {
  std::optional<Pml> risky;
  std::vector<std::string> reasons;
  for (const Pml pml : {Pml::ucx, Pml::cm, Pml::ob1}) {
    const std::string obstacle = obstacle_to(pml, job, doors);
    const std::string reason = obstacle.empty() ? risk_of(pml, job) : obstacle;
    if (reason.empty()) {
      if (job.mpi() == Mpi::open_mpi && pml != Pml::ucx && environment("WEFT_LOG") == "info") {
        fmt::print(stderr, "weft run: Open MPI takes pml {} on the provider: {}\n", pml == Pml::cm ? "cm" : "ob1",
                   fmt::join(reasons, "; "));
      }
      select(pml, job, variables);
      return {};
    }
    if (obstacle.empty() && !risky) risky = pml;
    if (std::ranges::count(reasons, reason) == 0) reasons.push_back(reason);
  }

  // Correct comes before fast, so Open MPI is left to itself, unless the user has ruled out the PML that is right.
  const CommandLine& line = job.line();
  const bool insists = !doors.provider.offered() || !list_allows(line.value_of("OMPI_MCA_pml"), "ob1") ||
                       (risky == Pml::cm && line.value_of("OMPI_MCA_mtl") == "ofi");
  if (risky && insists) {
    select(*risky, job, variables);
    return warning_of(*risky, job);
  }
  if (risky && job.mpi() == Mpi::unknown) return {};  // there may be a way yet, once the launcher is known
  return unused_because(fmt::to_string(fmt::join(reasons, "; ")));
}

}  // namespace weft::tool
