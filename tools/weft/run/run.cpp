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

}  // namespace

void run_on_weft(Via via, std::vector<std::string> command) {
  const std::string intercepted = environment(intercepted_variable);
  unsetenv(intercepted_variable);
  const Pending earlier = Pending::take();
  if (!intercepted.empty()) via = earlier.via();

  const Job job(read_command_line(command, intercepted));
  const Doors doors = find_doors(via, job.line());
  Variables variables;
  const Remark remark = configure(job, doors, variables);
  const bool starts_nothing = job.line().option({"--version", "-V", "--help", "-info"}).has_value();
  if (!remark.effect.empty() && !starts_nothing && !earlier.has_said(remark.cause)) {
    fmt::print(stderr, "weft run: {}: {}\n", remark.effect, remark.cause);
  }

  std::vector<Variable> all = variables.all();
  if (job.line().launcher.empty() && intercepted.empty()) Pending::record(via, remark.cause, all);
  for (const auto& [name, value] : all) {
    if (command.empty()) fmt::print("{}={}\n", name, value);
    if (setenv(name.c_str(), value.c_str(), 1) != 0) fail_errno("setenv");
  }
  if (command.empty()) return;
  if (!job.line().launcher.empty()) forward_by_options(job.line(), variables, command);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  execvp(intercepted.empty() ? arguments[0] : intercepted.c_str(), arguments.data());
  fail(Errc::invalid_argument, "cannot run {}: {}", printable(command[0]), errno_text(errno));
}

}  // namespace weft::tool
