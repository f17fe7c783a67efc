// The main() of every test program: a private network, a clean environment, and a time limit for each test.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "support/network.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

std::size_t link_slowdown = 1;

int slowdown() {
  const char* const text = std::getenv("TEST_SLOWDOWN");
  return text == nullptr ? 1 : std::max(1, std::stoi(text));
}

class Watchdog final : public testing::EmptyTestEventListener {
 public:
  Watchdog() {
    struct sigaction action{};
    action.sa_flags = SA_SIGINFO | SA_RESTART | SA_NOCLDSTOP;
    action.sa_sigaction = on_alarm;
    sigaction(SIGALRM, &action, nullptr);
    action.sa_sigaction = on_child;
    sigaction(SIGCHLD, &action, nullptr);
  }
  void OnTestStart(const testing::TestInfo& /*test*/) override { allow(60s); }
  void OnTestEnd(const testing::TestInfo& /*test*/) override { alarm(0); }

 private:
  static void on_alarm(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
    constexpr std::string_view text = "The test ran out of time, or was still waiting for a process that failed.\n";
    [[maybe_unused]] const auto written = write(STDERR_FILENO, text.data(), text.size());
    _exit(EXIT_FAILURE);
  }
  // What the test waits for may never come now.
  static void on_child(int /*signal*/, siginfo_t* info, void* /*context*/) {
    const bool failed = info->si_status != (info->si_code == CLD_EXITED ? 0 : SIGKILL);
    if (failed && has_children()) alarm(5);
  }
};

// The developer's own settings must not reach the tests, but for the log level.
void clear_settings() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("WEFT_") && !text.starts_with("WEFT_LOG=")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

// glibc reports the freed blocks that each thread caches as in use, which would blur heap_bytes() by tens of kilobytes.
// It reads its settings only when a program starts.
void restart_without_malloc_cache(char** argv) {
  if (std::getenv("GLIBC_TUNABLES") != nullptr) return;
  setenv("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0", 1);
  execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), argv);
  std::perror("execv");
  _exit(EXIT_FAILURE);
}

}  // namespace

void shrink_loads_by(std::size_t factor) { link_slowdown = factor; }

std::size_t scaled(std::size_t full) {
  return std::max<std::size_t>(1, full / slowdown() / link_slowdown / (sanitized ? 8 : 1));
}

std::chrono::nanoseconds stretched(std::chrono::nanoseconds limit) { return limit * slowdown(); }

void allow(std::chrono::seconds limit) { alarm(static_cast<unsigned>(limit.count() * slowdown())); }

}  // namespace weft::test

int main(int argc, char** argv) {
  weft::test::restart_without_malloc_cache(argv);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  weft::test::clear_settings();
  weft::test::enter_private_network();
  testing::UnitTest::GetInstance()->listeners().Append(new weft::test::Watchdog);
  return RUN_ALL_TESTS();
}
