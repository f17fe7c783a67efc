// adapter_fabric PID: the hardware of the adapter model. It prints its directory, goes into the background, and ends
// once process PID and all of its clients have. In a shell: export MODEL_FABRIC=$(adapter_fabric $$)
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <list>
#include <system_error>
#include <vector>

#include "adapter/devices.hpp"
#include "adapter/fabric/client.hpp"

namespace weft::test::adapter {
namespace {

int must(long result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return static_cast<int>(result);
}

void wait_until(std::vector<pollfd>& events, Time due) {
  const std::int64_t left = std::chrono::nanoseconds(std::max(due, Clock::now()) - Clock::now()).count();
  const timespec timeout{left / std::nano::den, std::max<std::int64_t>(left, 0) % std::nano::den};
  ppoll(events.data(), events.size(), due == Time::max() ? nullptr : &timeout, nullptr);
}

// Gives a turn to each queue pair that is due, in any order. Returns when the next is.
Time give_turns(const QueuePair::Directory& directory, Schedule& schedule) {
  std::vector<QueuePair*> due;
  for (const auto& [address, pair] : directory) {
    if (pair->next_turn() <= schedule.now) due.push_back(pair);
  }
  std::ranges::shuffle(due, schedule.random);
  for (QueuePair* pair : due) pair->take_turn();
  Time next = Time::max();
  for (const auto& [address, pair] : directory) next = std::min(next, pair->next_turn());
  return next;
}

void serve(const Descriptor& listener, Descriptor owner) {
  const char* const seed = std::getenv(model::seed_variable);
  Schedule schedule{std::mt19937_64(seed != nullptr ? std::stoull(seed) : 0)};
  QueuePair::Directory directory;
  std::list<Client> clients;
  std::vector<pollfd> events;
  for (Time next = Time::max(); owner || !clients.empty(); next = give_turns(directory, schedule)) {
    events = {{listener.get(), POLLIN}, {owner.get(), POLLIN}};
    for (const Client& client : clients) events.push_back({client.socket(), POLLIN});
    wait_until(events, next);
    schedule.now = Clock::now();
    ++schedule.round;
    auto event = events.begin() + 2;
    clients.remove_if([&](Client& client) { return (event++)->revents != 0 && !client.serve(); });
    if (events[0].revents != 0) {
      clients.emplace_back(Descriptor(must(accept(listener.get(), nullptr, nullptr), "accept")), directory, schedule);
    }
    if (events[1].revents != 0) owner = {};
  }
}

void detach() {
  if (must(fork(), "fork") != 0) _exit(EXIT_SUCCESS);
  setsid();
  std::signal(SIGPIPE, SIG_IGN);
  prctl(PR_SET_TIMERSLACK, 1);
  rlimit descriptors{};
  getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  setrlimit(RLIMIT_NOFILE, &descriptors);
}

void run(pid_t owner_pid, std::string& directory) {
  close_range(STDERR_FILENO + 1, ~0U, 0);
  Descriptor owner(must(syscall(SYS_pidfd_open, owner_pid, 0), "pidfd_open"));
  detach();
  std::string name = std::filesystem::absolute(std::filesystem::temp_directory_path()) / "adapter-XXXXXX";
  must(mkdtemp(name.data()) == nullptr ? -1 : 0, "mkdtemp");
  directory = name;
  // This name of it also works for a process that has mounted something over the temporary directory.
  must(chdir(name.c_str()), "chdir");
  name = "/proc/" + std::to_string(getpid()) + "/cwd";
  const Descriptor listener(must(socket(AF_UNIX, SOCK_SEQPACKET, 0), "socket"));
  const sockaddr_un address = fabric_socket(name);
  must(bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  must(listen(listener.get(), SOMAXCONN), "listen");
  std::puts(name.c_str());
  std::fclose(stdout);
  serve(listener, std::move(owner));
}

}  // namespace
}  // namespace weft::test::adapter

int main(int argc, char** argv) {
  std::string directory;
  int status = EXIT_SUCCESS;
  try {
    if (argc != 2) throw std::invalid_argument("give the id of the process that it is to end with");
    weft::test::adapter::run(std::stoi(argv[1]), directory);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "adapter_fabric: %s\n", error.what());
    status = EXIT_FAILURE;
  }
  if (!directory.empty()) std::filesystem::remove_all(directory);
  return status;
}
