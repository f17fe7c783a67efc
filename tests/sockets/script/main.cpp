// sockets_script FIRST_SEED COUNT: runs that many scripts.
#include <sys/mman.h>

#include <csignal>
#include <cstring>
#include <string>

#include "sockets/script/script.hpp"

namespace weft::test {
namespace {

struct Step {
  unsigned weight;
  void (*take)(Script& script);
  bool suits_a_child;
};

void take_steps(Script& script, unsigned count);

void steps_in_child(Script& script) {
  act_in_child(script, [&] { take_steps(script, 1 + script.below(30)); });
}

constexpr Step steps[] = {
    {900, write_some, true},         {1200, read_some, true},     {700, look_for_events, true},
    {200, change_set, false},        {60, copy_or_close, true},   {90, wake_a_sleeper, true},
    {15, interrupt_a_sleeper, true}, {12, stream_in_bulk, true},  {8, write_from_many, true},
    {8, read_from_many, true},       {12, steps_in_child, false}, {6, act_in_new_program, false},
    {3, leave_the_ring, false},      {3, shut_down, false},
};

void take_steps(Script& script, unsigned count) {
  unsigned total = 0;
  for (const Step& step : steps) total += step.weight;
  while (count-- != 0) {
    unsigned drawn = script.below(total);
    const Step* step = steps;
    while (drawn >= step->weight) drawn -= step++->weight;
    if (step->suits_a_child || !script.is_child) step->take(script);
  }
}

void run_script(unsigned seed, std::span<Script::Stream, 2> streams) {
  observe("seed", seed);
  alarm(120);
  Script script{.random = std::mt19937(seed)};
  const std::array<int, 2> fds = connected_pair(static_cast<Family>(seed % 3));
  for (std::size_t side = 0; side < 2; ++side) {
    streams[side] = {};
    script.ends[side] = {{fds[side]}, &streams[side], &streams[1 - side]};
    // Pacing and Nagle's rule would only make settle() wait.
    set_option(fds[side], IPPROTO_TCP, TCP_NODELAY, 1);
    setsockopt(fds[side], IPPROTO_TCP, TCP_CONGESTION, "reno", 4);
    set_option(fds[side], SOL_SOCKET, SO_RCVBUF, 1 << 20);
  }
  make_sets(script);
  take_steps(script, 50 + script.below(500));
  end_connection(script);
  for (const Script::Set& set : script.sets) close(set.fd);
}

}  // namespace

void observe(std::string_view what, long result) {
  const char* const error = result == -1 ? strerrorname_np(errno) : "";
  const std::string line = std::string(what) + ' ' + std::to_string(result) + ' ' + error + '\n';
  must(write(STDOUT_FILENO, line.data(), line.size()), "write");
}

void Script::settle() {
  constexpr std::uint8_t closed = 7;
  for (const End& end : ends) {
    if (end.fds.empty() || other(end).fds.empty()) return;
    for (int naps = 0;; ++naps, usleep(20)) {
      const tcp_info sender = kernel_info(end.fds[0]);
      const tcp_info receiver = kernel_info(other(end).fds[0]);
      const std::uint64_t sent = sender.tcpi_bytes_sent - sender.tcpi_bytes_retrans + (end.out->ended ? 1 : 0);
      if (receiver.tcpi_state == closed || (sender.tcpi_notsent_bytes == 0 && receiver.tcpi_bytes_received >= sent))
        break;
      if (naps < 200'000) continue;
      std::fprintf(
          stderr,
          "the kernel does not deliver: %u bytes unsent, %u segments unacknowledged, %u timeouts, %lld missing\n",
          sender.tcpi_notsent_bytes, sender.tcpi_unacked, sender.tcpi_backoff,
          static_cast<long long>(sent - receiver.tcpi_bytes_received));
      std::abort();
    }
  }
}

}  // namespace weft::test

int main(int argc, char** argv) {
  using namespace weft::test;
  if (argc != 3) return be_new_program(std::span(argv, argc));
  std::signal(SIGPIPE, SIG_IGN);
  void* const shared = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const std::span<Script::Stream, 2> streams(static_cast<Script::Stream*>(shared), 2);
  const unsigned first = std::stoul(argv[1]);
  for (unsigned seed = first; seed < first + std::stoul(argv[2]); ++seed) run_script(seed, streams);
}
