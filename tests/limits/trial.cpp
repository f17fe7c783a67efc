#include "limits/trial.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

namespace weft::test {
namespace {

std::shared_ptr<Board> make_board() {
  void* const memory = mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  return {new (memory) Board, [](Board* board) { munmap(board, sizeof(Board)); }};
}

// Not a Process, whose failure would end the test, and whose exit needs what the subject may have been denied.
pid_t start_subject(const Life& life, Board& board, int log) {
  const pid_t pid = checked(fork(), "fork");
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  dup2(log, STDERR_FILENO);
  closefrom(STDERR_FILENO + 1);
  [&]() noexcept { be_subject(life, board); }();
  _exit(EXIT_SUCCESS);
}

// How it ended, if not well.
std::string await_subject(pid_t pid, Duration limit) {
  int status = 0;
  for (const auto deadline = Clock::now() + limit; waitpid(pid, &status, WNOHANG) != pid;) {
    if (Clock::now() > deadline) {
      kill(pid, SIGKILL);
      waitpid(pid, &status, 0);
      return "it hung";
    }
    std::this_thread::sleep_for(1ms);
  }
  if (WIFSIGNALED(status)) return "it was killed: "s + strsignal(WTERMSIG(status));
  return status == 0 ? "" : "it exited with " + std::to_string(WEXITSTATUS(status));
}

}  // namespace

Verdict run_trial(const Trial& trial) {
  allow(60s);
  const bool starved = trial.first_failing != AllocationFaults::none;
  Life life{
      .options = {.links = trial.links, .encrypt = trial.encrypt, .peer_timeout = stretched(starved ? 150ms : 2s)},
      .perseveres = starved,
      .hinder_at_start = trial.hinder,
      .hinder_once_connected = trial.hinder_later};
  const std::shared_ptr board = make_board();
  board->faults.first = trial.first_failing;
  board->faults.last = trial.last_failing;
  board->faults.traced = starved;

  Life quiet = life;
  quiet.options.settings["log"] = "off";
  Process server([&](Pipe&) { be_server(quiet, *board); });
  Process caller([&](Pipe&) { be_caller(quiet, *board); });
  board->caller = caller.pid();
  const int log = checked(memfd_create("log", 0), "memfd_create");
  const std::string end = await_subject(start_subject(life, *board, log), stretched(15s));
  allow(60s);  // a subject that has failed has shortened it
  server.kill();
  caller.kill();

  std::ostringstream lines;
  lines << std::ifstream("/proc/self/fd/" + std::to_string(log)).rdbuf();
  close(log);
  return {.wrong = end.empty() ? std::string(board->wrong.get()) : end + ", in " + board->step.load(),
          .error = std::string(board->error.get()),
          .log = lines.str(),
          .link = std::string(board->link.get()),
          .allocations = board->faults.seen,
          .blocks_left = board->blocks_left,
          .first_failed = board->faults.first_failed,
          .last_failed = board->faults.last_failed};
}

testing::AssertionResult Verdict::survived() const {
  return testing::AssertionResult(wrong.empty()) << wrong << "\nits first error: " << error << "\nits log: " << log;
}

testing::AssertionResult Verdict::worked() const { return worked_or_named({}); }

testing::AssertionResult Verdict::worked_or_named(std::initializer_list<std::string> causes) const {
  const auto named = [this](const std::string& cause) { return static_cast<bool>(mentions(error + log, cause)); };
  const bool well = wrong.empty() && (error.empty() || std::ranges::any_of(causes, named));
  return testing::AssertionResult(well) << survived().message();
}

}  // namespace weft::test
