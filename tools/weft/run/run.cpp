// weft run
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/error.hpp"
#include "commands.hpp"
#include "preload/launchers.hpp"
#include "run/forwarding.hpp"
#include "run/mpich.hpp"
#include "run/open_mpi.hpp"
#include "run/pending.hpp"
#include "run/sockets.hpp"

namespace weft::tool {
namespace {

// A command that links no MPI may use either API itself, or start a program that uses any MPI.
Remark configure_any(const Job& job, const Doors& doors, Variables& variables) {
  Remark of_open_mpi = configure_open_mpi(job, doors, variables);
  forward_through_open_mpi(job, variables);
  configure_mpich(job, doors, variables);
  configure_intel_mpi(job, doors, variables);

  const bool has_ucp = job.imports("ucp_init_version");
  const bool has_libfabric = job.imports("fi_getinfo");
  if (has_ucp && doors.ucp.open()) return {};
  if (has_libfabric) return doors.provider.open() ? Remark() : unused_because(doors.provider.obstacle);
  if (has_ucp) return unused_because(doors.ucp.obstacle);
  if (doors.provider.offered() && !doors.provider.open()) {
    return {"programs of libfabric will not use Weft", doors.provider.obstacle};
  }
  if (of_open_mpi.effect == unused_because("").effect) of_open_mpi.effect = "Open MPI will not use Weft";
  return of_open_mpi;
}

Remark configure(const Job& job, const Doors& doors, Variables& variables) {
  offer(doors, variables);
  if (job.mpi() == Mpi::mpich) return configure_mpich(job, doors, variables);
  if (job.mpi() == Mpi::intel) return configure_intel_mpi(job, doors, variables);
  if (job.mpi() == Mpi::unknown) return configure_any(job, doors, variables);
  Remark remark = configure_open_mpi(job, doors, variables);
  forward_through_open_mpi(job, variables);
  return remark;
}

// Makes `variables` part of the environment, and `changed` the list of all that have been.
void export_all(const std::vector<Variable>& variables, std::vector<Variable>& changed) {
  for (const Variable& variable : variables) {
    if (setenv(variable.name.c_str(), variable.value.c_str(), 1) != 0) fail_errno("setenv");
    std::erase_if(changed, [&](const Variable& each) { return each.name == variable.name; });
    changed.push_back(variable);
  }
}

// A socket server is spared the other libraries, unless it plainly has a use for them.
bool needs_doors(const Job& job) {
  return job.mpi() != Mpi::unknown || !job.line().launcher.empty() || job.imports("ucp_init_version") ||
         job.imports("fi_getinfo");
}

}  // namespace

void run_on_weft(Via via, bool sockets, std::vector<std::string> command) {
  const std::string intercepted = environment(intercepted_variable);
  unsetenv(intercepted_variable);
  const Pending earlier = Pending::take();
  if (!intercepted.empty()) via = earlier.via();

  const Job job(read_command_line(command, intercepted));
  std::vector<Variable> changed;
  if (sockets) {
    Variables variables;
    offer_sockets(variables, !command.empty());
    export_all(variables.all(), changed);
  }
  if (!sockets || via != Via::either || needs_doors(job)) {
    const Doors doors = find_doors(via, job.line());
    Variables variables;
    const Remark remark = configure(job, doors, variables);
    const bool starts_nothing = job.line().option({"--version", "-V", "--help", "-info"}).has_value();
    if (!remark.effect.empty() && !starts_nothing && !earlier.has_said(remark.cause)) {
      fmt::print(stderr, "weft run: {}: {}\n", remark.effect, remark.cause);
    }
    std::vector<Variable> all = variables.all();
    if (job.line().launcher.empty() && intercepted.empty()) Pending::record(via, remark.cause, all);
    export_all(all, changed);
    if (!job.line().launcher.empty()) forward_by_options(job.line(), variables, command);
  }
  if (command.empty()) {
    for (const auto& [name, value] : changed) fmt::print("{}={}\n", name, value);
    return;
  }
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(intercepted.empty() ? arguments[0] : intercepted.c_str(), arguments.data());
  fail(Errc::invalid_argument, "cannot run {}: {}", printable(command[0]), errno_text(errno));
}

}  // namespace weft::tool
