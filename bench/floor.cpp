// What this machine can do with no library in the way, between two processes pinned to CPUs 0 and 1.
// Run: floor shm|tcp|udp
// Output: "name value unit", one figure a line.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace {

constexpr std::size_t mib = 1 << 20;

void require(bool ok, const char* what) {
  if (!ok) {
    std::perror(what);
    std::exit(1);
  }
}

void pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity");
}

template <class T>
T* shared(std::size_t count) {
  void* p = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  require(p != MAP_FAILED, "mmap");
  return static_cast<T*>(p);
}

// Runs `far` in a child on CPU 1 and `near` here on CPU 0; returns the seconds that `near` took.
// The child first touches `warm`, so that its page faults are not timed.
double timed_pair(auto near, auto far, std::span<char> warm = {}) {
  auto* ready = shared<std::atomic<bool>>(1);
  const pid_t child = fork();
  if (child == 0) {
    pin(1);
    std::ranges::fill(warm, 0);
    ready->store(true);
    far();
    _exit(0);
  }
  pin(0);
  while (!ready->load()) {
  }
  const auto start = std::chrono::steady_clock::now();
  near(child);
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  waitpid(child, nullptr, 0);
  return took.count();
}

struct alignas(64) Slot {
  std::atomic<std::uint64_t> seq;
  std::uint64_t payload;
};

void await(const Slot& slot, std::uint64_t seq) {
  while (slot.seq.load(std::memory_order_acquire) < seq) {
  }
}

// One ring of cache-line slots each way, the sequence number in the same line as the payload.
void shm_latency() {
  constexpr std::uint64_t rounds = 2'000'000, slots = 256;
  Slot *ping = shared<Slot>(slots), *pong = shared<Slot>(slots);
  const double s = timed_pair(
      [&](pid_t) {
        for (std::uint64_t i = 1; i <= rounds; ++i) {
          ping[i % slots].seq.store(i, std::memory_order_release);
          await(pong[i % slots], i);
        }
      },
      [&] {
        for (std::uint64_t i = 1; i <= rounds; ++i) {
          await(ping[i % slots], i);
          pong[i % slots].seq.store(i, std::memory_order_release);
        }
      });
  std::printf("latency_8 %.3f us\n", s / rounds / 2 * 1e6);
}

void shm_rate() {
  constexpr std::uint64_t count = 1 << 25, slots = 1024, credit_every = 256;
  Slot *ring = shared<Slot>(slots), *consumed = shared<Slot>(1);
  const double s = timed_pair(
      [&](pid_t) {
        for (std::uint64_t i = 1, limit = slots; i <= count; ++i) {
          while (i > limit) limit = consumed->seq.load(std::memory_order_acquire) + slots;
          ring[i % slots].payload = i;
          ring[i % slots].seq.store(i, std::memory_order_release);
        }
        await(*consumed, count);
      },
      [&] {
        for (std::uint64_t i = 1; i <= count; ++i) {
          await(ring[i % slots], i);
          require(ring[i % slots].payload == i, "payload");
          if (i % credit_every == 0) consumed->seq.store(i, std::memory_order_release);
        }
      });
  std::printf("rate_8 %.1f Mmsg/s\n", count / s / 1e6);
}

// Both cores copy at once through a ring of chunks, between buffers of `span` bytes.
void shm_two_copies(const char* name, std::size_t span) {
  constexpr std::uint64_t chunk = 32 << 10, chunks = 16, count = 4096 * mib / chunk;
  char* ring = shared<char>(chunk * chunks);
  Slot *filled = shared<Slot>(1), *drained = shared<Slot>(1);
  char *from = shared<char>(span), *to = shared<char>(span);
  std::memset(from, 1, span);
  const double s = timed_pair(
      [&](pid_t) {
        for (std::uint64_t i = 0; i < count; ++i) {
          if (i >= chunks) await(*drained, i - chunks + 1);
          std::memcpy(ring + i % chunks * chunk, from + i * chunk % span, chunk);
          filled->seq.store(i + 1, std::memory_order_release);
        }
        await(*drained, count);
      },
      [&] {
        for (std::uint64_t i = 0; i < count; ++i) {
          await(*filled, i + 1);
          std::memcpy(to + i * chunk % span, ring + i % chunks * chunk, chunk);
          drained->seq.store(i + 1, std::memory_order_release);
        }
      },
      {to, span});
  std::printf("%s %.1f GB/s\n", name, count * chunk / s / 1e9);
}

// One copy by the receiver: from a mapping that both share, then with process_vm_readv.
void shm_one_copy() {
  constexpr int count = 4096;
  char* source = shared<char>(mib);
  Slot* done = shared<Slot>(1);
  std::vector<char> user(mib, 1), remote(mib, 2);
  double s = timed_pair(
      [&](pid_t) {
        for (int i = 0; i < count; ++i) {
          std::memcpy(user.data(), source, mib);
          asm volatile("" : : "r"(user.data()) : "memory");
        }
      },
      [] {});
  std::printf("mapped_copy_1M %.1f GB/s\n", double(count) * mib / s / 1e9);
  s = timed_pair(
      [&](pid_t child) {
        const iovec to{user.data(), mib}, from{remote.data(), mib};
        for (int i = 0; i < count; ++i)
          require(process_vm_readv(child, &to, 1, &from, 1, 0) == mib, "process_vm_readv");
        done->seq.store(1);
      },
      [&] { await(*done, 1); });
  std::printf("cma_copy_1M %.1f GB/s\n", double(count) * mib / s / 1e9);
}

sockaddr_in bind_loopback(int fd) {
  sockaddr_in at{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof at;
  require(bind(fd, reinterpret_cast<sockaddr*>(&at), size) == 0, "bind");
  getsockname(fd, reinterpret_cast<sockaddr*>(&at), &size);
  return at;
}

std::pair<int, int> loopback_pair(int type) {
  const int a = socket(AF_INET, type, 0), on = 1;
  int b = socket(AF_INET, type, 0);
  sockaddr_in at_a = bind_loopback(a), at_b = bind_loopback(b);
  if (type == SOCK_STREAM) listen(b, 1);
  require(connect(a, reinterpret_cast<sockaddr*>(&at_b), sizeof at_b) == 0, "connect");
  if (type == SOCK_DGRAM) {
    require(connect(b, reinterpret_cast<sockaddr*>(&at_a), sizeof at_a) == 0, "connect");
    return {a, b};
  }
  b = accept(b, nullptr, nullptr);
  for (int fd : {a, b}) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return {a, b};
}

void spin_receive(int fd, char* to, std::size_t size) {
  while (size > 0)
    if (const ssize_t got = recv(fd, to, size, MSG_DONTWAIT); got > 0) to += got, size -= got;
}

void socket_latency(int type) {
  constexpr int rounds = 100'000;
  const auto fds = loopback_pair(type);
  char word[8]{};
  const double s = timed_pair(
      [&](pid_t) {
        for (int i = 0; i < rounds; ++i) send(fds.first, word, 8, 0), spin_receive(fds.first, word, 8);
      },
      [&] {
        for (int i = 0; i < rounds; ++i) spin_receive(fds.second, word, 8), send(fds.second, word, 8, 0);
      });
  std::printf("latency_8 %.2f us\n", s / rounds / 2 * 1e6);
}

void tcp_bandwidth() {
  constexpr int count = 4096;
  const auto fds = loopback_pair(SOCK_STREAM);
  std::vector<char> user(mib, 1);
  const double s = timed_pair(
      [&](pid_t) {
        for (int i = 0; i < count; ++i) require(send(fds.first, user.data(), mib, 0) == mib, "send");
        spin_receive(fds.first, user.data(), 1);
      },
      [&] {
        for (int i = 0; i < count; ++i) spin_receive(fds.second, user.data(), mib);
        send(fds.second, user.data(), 1, 0);
      });
  std::printf("bandwidth_1M %.1f GB/s\n", double(count) * mib / s / 1e9);
}

// 1,400-byte datagrams, 45 to a call (UDP_SEGMENT, UDP_GRO), at most two calls unacknowledged.
void udp_bandwidth() {
  constexpr int count = 50'000, segment = 1400, burst = 45 * segment, on = 1;
  const auto fds = loopback_pair(SOCK_DGRAM);
  require(setsockopt(fds.first, SOL_UDP, UDP_SEGMENT, &segment, sizeof segment) == 0, "UDP_SEGMENT");
  require(setsockopt(fds.second, SOL_UDP, UDP_GRO, &on, sizeof on) == 0, "UDP_GRO");
  Slot* received = shared<Slot>(1);
  std::vector<char> user(burst, 1);
  const double s = timed_pair(
      [&](pid_t) {
        for (int i = 0; i < count; ++i) {
          if (i >= 2) await(*received, i - 1);
          require(send(fds.first, user.data(), burst, 0) == burst, "send");
        }
        await(*received, count);
      },
      [&] {
        for (int i = 0; i < count; ++i) {
          spin_receive(fds.second, user.data(), burst);
          received->seq.store(i + 1, std::memory_order_release);
        }
      });
  std::printf("bandwidth_1M %.1f GB/s\n", double(count) * burst / s / 1e9);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view link = argc > 1 ? argv[1] : "shm";
  if (link == "shm") {
    shm_latency();
    shm_rate();
    shm_two_copies("bandwidth_1M", mib);
    shm_two_copies("bandwidth_1M_uncached", 256 * mib);
    shm_one_copy();
  } else {
    socket_latency(link == "tcp" ? SOCK_STREAM : SOCK_DGRAM);
    link == "tcp" ? tcp_bandwidth() : udp_bandwidth();
  }
}
