#include "sockets/rig.hpp"

#include <filesystem>

namespace weft::test {
namespace {

// Starts this program again under the library. The programs that the harness starts must not get it, since it may be
// sanitized. glibc gives a constructor the arguments of main().
[[gnu::constructor]] void restart_with_library(int /*count*/, char** arguments) {
  if (std::getenv("LD_PRELOAD") != nullptr) {
    unsetenv("LD_PRELOAD");
    return;
  }
  for (const std::string& variable : preload_environment()) putenv(strdup(variable.c_str()));
  setenv("GLIBC_TUNABLES", "", 0);  // or main() would start it once more
  must(execv(std::filesystem::read_symlink("/proc/self/exe").c_str(), arguments), "execv");
}

}  // namespace

std::vector<std::string> preload_environment() {
  return {"LD_PRELOAD=" SOCKETS_LIBRARY, "WEFT_SOCKETS_AFTER=0", "WEFT_SOCKETS_SPIN=100ms"};
}

Upgraded::Upgraded() {
  std::tie(near, far) = std::tuple_cat(connected_pair());
  for (int round = 0; round < 4; ++round) {
    for (const auto& [from, to] : {std::pair(near, far), std::pair(far, near)}) {
      must(write(from, "x", 1), "write");
      EXPECT_TRUE(is_readable(to, -1));
      EXPECT_EQ(read_text(to), "x");
    }
  }
}

Upgraded::~Upgraded() {
  close(near);
  close(far);
}

void Upgraded::put_in_ring(std::string_view text) const {
  const tcp_info before = kernel_info(near);
  ASSERT_EQ(write(near, text.data(), text.size()), static_cast<ssize_t>(text.size()));
  const tcp_info after = kernel_info(near);
  ASSERT_EQ(after.tcpi_bytes_sent - after.tcpi_bytes_retrans + after.tcpi_notsent_bytes,
            before.tcpi_bytes_sent - before.tcpi_bytes_retrans + before.tcpi_notsent_bytes);
}

void Upgraded::put_in_tcp(std::string_view text) const {
  const std::uint64_t before = kernel_info(far).tcpi_bytes_received;
  ASSERT_EQ(send(near, text.data(), text.size(), MSG_EOR), static_cast<ssize_t>(text.size()));
  while (kernel_info(far).tcpi_bytes_received < before + text.size()) usleep(100);
}

std::string outcome(long result) { return result == -1 ? strerrorname_np(errno) : std::to_string(result); }

std::string read_text(int fd, int flags, std::size_t most) {
  std::string text(most, '\0');
  const ssize_t size = recv(fd, text.data(), text.size(), flags);
  return size < 0 ? outcome(size) : text.substr(0, size);
}

bool is_readable(int fd, int timeout) {
  pollfd one{fd, POLLIN, 0};
  return poll(&one, 1, timeout) == 1;
}

int make_set() { return must(epoll_create1(EPOLL_CLOEXEC), "epoll_create1"); }

int watch(int set, int operation, int fd, std::uint32_t events) {
  epoll_event event{events, {.u64 = static_cast<std::uint64_t>(fd)}};
  return epoll_ctl(set, operation, fd, &event);
}

std::vector<int> ready_in(int set, int timeout, int most) {
  std::vector<epoll_event> events(most);
  events.resize(must(epoll_wait(set, events.data(), most, timeout), "epoll_wait"));
  std::vector<int> fds;
  fds.reserve(events.size());
  for (const epoll_event& event : events) fds.push_back(static_cast<int>(event.data.u64));
  return fds;
}

}  // namespace weft::test
