// A server with a coroutine for each client, inside the program's own epoll loop. It outlives its clients.
//
// rpc          prints its address, and serves until it is interrupted
// rpc ADDRESS  sends it each line of standard input, and prints the answers
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <coroutine>
#include <csignal>
#include <iostream>
#include <string>
#include <unordered_map>
#include <utility>
#include <weft/weft.hpp>

namespace {

constexpr weft::Tag call{1};
constexpr weft::Tag answer{2};
using Line = std::array<char, 1024>;

// Owns a coroutine, which starts at once. Destroying it cancels the request that it awaits.
class Task {
 public:
  struct promise_type {
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
    std::suspend_never initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    void return_void() {}
    void unhandled_exception() { throw; }
  };

  Task(Task&& other) noexcept : coroutine_(std::exchange(other.coroutine_, {})) {}
  ~Task() {
    if (coroutine_) coroutine_.destroy();
  }

 private:
  explicit Task(std::coroutine_handle<> coroutine) : coroutine_(coroutine) {}
  std::coroutine_handle<> coroutine_;
};

char to_upper(unsigned char letter) { return static_cast<char>(std::toupper(letter)); }

// Answers each call with its text in capitals, as much of it as fits a line.
Task serve(weft::Worker& worker, weft::Peer client) {
  Line line;
  for (;;) {
    const weft::Outcome got = co_await worker.receive(call, line, {.from = client});
    if (got.error && got.error != weft::Errc::truncated) co_return;
    const std::span text(line.data(), std::min(got.size, line.size()));
    std::ranges::transform(text, text.begin(), to_upper);
    co_await client.send(answer, text);
  }
}

int checked(int result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

// A descriptor that becomes readable on SIGINT or SIGTERM.
int interruptions() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return checked(signalfd(-1, &signals, SFD_CLOEXEC), "signalfd");
}

void run_server(weft::Worker& worker) {
  std::unordered_map<weft::Peer, Task> clients;
  worker.on_peer([&](weft::Peer client, std::error_code left) {
    if (!left) {
      clients.emplace(client, serve(worker, client));
      return;
    }
    clients.erase(client);
    std::cout << (left == weft::Errc::peer_closed ? "a client left\n" : "a client failed\n") << std::flush;
  });

  const int stop = interruptions();
  const int epoll = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  for (const int fd : {stop, worker.fd()}) {
    epoll_event interest{.events = EPOLLIN, .data = {.fd = fd}};
    checked(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &interest), "epoll_ctl");
  }
  std::cout << worker.address().str() << '\n' << std::flush;

  for (;;) {
    worker.progress();
    epoll_event event{};
    const int ready = epoll_wait(epoll, &event, 1, worker.prepare_to_sleep() ? -1 : 0);
    if (ready == 1 && event.data.fd == stop) return;
  }
}

void run_client(weft::Worker& worker, weft::Peer server) {
  Line line;
  for (std::string text; std::getline(std::cin, text);) {
    server.send(call, text).get();
    const weft::Outcome got = worker.receive(answer, line, {.from = server}).get();
    std::cout << std::string_view(line.data(), got.size) << '\n' << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  weft::Worker worker;
  argc > 1 ? run_client(worker, worker.connect(argv[1])) : run_server(worker);
} catch (const std::exception& error) {
  std::cerr << "rpc: " << error.what() << '\n';
  return 1;
}
