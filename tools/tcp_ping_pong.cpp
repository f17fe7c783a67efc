// An ordinary socket program that knows nothing of Weft, for tools/demo. Two processes pass a byte to and fro over
// loopback for half a second.
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

int must(long result, const char* call) {
  if (result >= 0) return static_cast<int>(result);
  std::perror(call);
  std::exit(EXIT_FAILURE);
}

}  // namespace

int main() {
  sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const address = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  const int listener = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(bind(listener, address, size), "bind");
  must(listen(listener, 1), "listen");
  must(getsockname(listener, address, &size), "getsockname");

  char byte = 0;
  if (must(fork(), "fork") == 0) {
    const int client = must(accept(listener, nullptr, nullptr), "accept");
    while (must(read(client, &byte, 1), "read") == 1) must(write(client, &byte, 1), "write");
    _exit(EXIT_SUCCESS);
  }
  const int server = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
  must(connect(server, address, size), "connect");
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::chrono::duration<double, std::micro> taken{};
  long rounds = 0;
  for (; taken < std::chrono::milliseconds(500); taken = Clock::now() - start, ++rounds) {
    must(write(server, &byte, 1), "write");
    if (must(read(server, &byte, 1), "read") == 0) return EXIT_FAILURE;
  }
  close(server);
  wait(nullptr);
  std::printf("a round trip takes %.2f us\n", taken.count() / static_cast<double>(rounds));
}
