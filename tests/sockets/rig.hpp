// An upgraded connection within one process. The tests of sockets_test run with the socket library preloaded, upgrades
// forced, and spins of 100 ms.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/epoll.h>

#include <functional>
#include <string>
#include <vector>

#include "sockets/loopback.hpp"

// libc's own function, past the library.
#define UNSEEN(name) reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libc.so.6", RTLD_NOLOAD | RTLD_LAZY), #name))

namespace weft::test {

class Upgraded : public testing::Test {
 protected:
  // Both gates are open.
  Upgraded();
  ~Upgraded() override;

  // Writes from `near` to `far`, and checks that the kernel has carried none of it.
  void put_in_ring(std::string_view text) const;
  // The same past the ring.
  void put_in_tcp(std::string_view text) const;

  int near;
  int far;
};

// What one read gives, or the name of its error.
std::string read_text(int fd, int flags = MSG_DONTWAIT, std::size_t most = 100);
bool is_readable(int fd, int timeout = 0);
// The name of errno if `result` is -1, and otherwise the number.
std::string outcome(long result);

int make_set();
int watch(int set, int operation, int fd, std::uint32_t events = EPOLLIN);  // its data is `fd`
std::vector<int> ready_in(int set, int timeout = 0, int most = 8);

// The variables under which this program was started.
std::vector<std::string> preload_environment();

}  // namespace weft::test
