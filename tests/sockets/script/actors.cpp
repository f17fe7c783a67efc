// Threads, forked children and new programs that use the connection, one after another or at once.
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <string>
#include <thread>

#include "sockets/script/script.hpp"

namespace weft::test {
namespace {

void await(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0) continue;
  observe("status", status);
}

// While it lives, a timer's handler keeps making the calls that take the library's locks.
class SignalStorm {
 public:
  explicit SignalStorm(int fd) {
    watched_ = fd;
    struct sigaction action{};
    action.sa_flags = SA_RESTART;
    action.sa_handler = [](int /*signal*/) {
      const int error = errno;
      pollfd copy{fcntl(watched_, F_DUPFD_CLOEXEC, 500), POLLIN, 0};
      poll(&copy, 1, 0);
      close(copy.fd);
      errno = error;
    };
    must(sigaction(SIGUSR2, &action, nullptr), "sigaction");
    sigevent event{.sigev_signo = SIGUSR2, .sigev_notify = SIGEV_SIGNAL};
    must(timer_create(CLOCK_MONOTONIC, &event, &timer_), "timer_create");
    const itimerspec often{{0, 300'000}, {0, 50'000}};
    must(timer_settime(timer_, 0, &often, nullptr), "timer_settime");
  }
  SignalStorm(const SignalStorm&) = delete;
  SignalStorm& operator=(const SignalStorm&) = delete;
  ~SignalStorm() {
    timer_delete(timer_);
    std::signal(SIGUSR2, SIG_IGN);
    sigset_t blocked{};
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    observe("no signal is left blocked", sigisemptyset(&blocked));
  }

 private:
  static inline std::atomic<int> watched_;
  timer_t timer_{};
};

std::size_t piece_of(std::size_t left, std::mt19937& random) {
  constexpr std::array<std::size_t, 4> bounds{64, 4096, 70'000, 600'000};
  const std::size_t bound = bounds[random() % bounds.size()];
  return std::min<std::size_t>(left, 1 + random() % bound);
}

// Repeats a call without blocking, and sleeps in poll() between.
template <class Call>
long when_ready(int fd, short events, Call call) {
  for (pollfd one{fd, events, 0};; poll(&one, 1, -1)) {
    if (const long result = call(); result >= 0 || errno != EAGAIN) return result;
  }
}

// The ends of a connection whose stream towards the second is empty and open; or nulls.
std::array<Script::End*, 2> clear_way(Script& script) {
  Script::End& writer = script.any_end();
  if (writer.out->ended) return {};
  drain(script, script.other(writer));
  return {&writer, &script.other(writer)};
}

}  // namespace

void write_stream(int fd, std::uint64_t position, std::size_t size, std::mt19937& random) {
  while (size != 0) {
    const std::vector<char> bytes = stream_bytes(position, piece_of(size, random));
    const auto without_blocking = [&] { return send(fd, bytes.data(), bytes.size(), MSG_DONTWAIT); };
    const long done = must(
        random() % 2 == 0 ? write(fd, bytes.data(), bytes.size()) : when_ready(fd, POLLOUT, without_blocking), "write");
    position += done;
    size -= done;
    if (random() % 16 == 0) usleep(random() % 200);
  }
}

void read_stream(int fd, std::uint64_t position, std::size_t size, std::mt19937& random) {
  while (size != 0) {
    std::vector<char> bytes(piece_of(size, random));
    const auto with = [&](int flags) { return recv(fd, bytes.data(), bytes.size(), flags); };
    const unsigned how = random() % 3;
    const long done =
        must(how == 0 ? when_ready(fd, POLLIN, [&] { return with(MSG_DONTWAIT); }) : with(how == 1 ? 0 : MSG_WAITALL),
             "read");
    if (done == 0) observe("an early end at", static_cast<long>(position));
    if (done == 0) std::abort();
    check_stream(position, std::span(bytes).first(done));
    position += done;
    size -= done;
    if (random() % 16 == 0) usleep(random() % 200);
  }
}

void beside(Script& script, const std::function<void()>& body, const std::function<void()>& meanwhile) {
  if (script.below(8) != 0) {
    const std::jthread thread(body);
    return meanwhile();
  }
  script.was_shared = true;
  const pid_t child = must(fork(), "fork");
  if (child == 0) {
    body();
    _exit(0);
  }
  meanwhile();
  await(child);
}

void stream_in_bulk(Script& script) {
  const auto ends = clear_way(script);
  if (ends[0] == nullptr) return;
  Script::Stream& stream = *ends[0]->out;
  const std::size_t size = script.below(1'500'000);
  std::mt19937 writers(script.random());
  std::mt19937 readers(script.random());
  std::optional<SignalStorm> storm;
  if (script.below(2) == 0) storm.emplace(ends[1]->fds[0]);
  beside(
      script, [&] { write_stream(ends[0]->fds[0], stream.written, size, writers); },
      [&] { read_stream(ends[1]->fds[0], stream.read, size, readers); });
  stream.read = stream.written += size;
  observe("bulk", static_cast<long>(size));
}

// Each record must arrive whole, and each writer's in order.
void write_from_many(Script& script) {
  using Record = std::array<std::uint16_t, 8>;
  constexpr std::uint16_t count = 300;
  const auto ends = clear_way(script);
  if (ends[0] == nullptr) return;
  const auto write_all = [&](std::uint16_t writer) {
    for (std::uint16_t number = 0; number < count; ++number) {
      const Record record{writer, number, 0, 0, 0, 0, number, writer};
      must(write(ends[0]->fds[0], &record, sizeof record), "write");
    }
  };
  std::array<std::uint16_t, 3> next{};
  const auto read_all = [&] {
    const std::jthread second(write_all, 1);
    const std::jthread third(write_all, 2);
    for (std::size_t each = 0; each < next.size() * count; ++each) {
      Record got{};
      must(recv(ends[1]->fds[0], &got, sizeof got, MSG_WAITALL), "recv");
      const std::uint16_t writer = got[0] % next.size();
      if (got == Record{writer, next[writer], 0, 0, 0, 0, next[writer], writer}) ++next[writer];
    }
  };
  beside(script, [&] { write_all(0); }, read_all);
  observe("records in order", next[0] + next[1] + next[2]);
}

// Each byte must reach exactly one reader.
void read_from_many(Script& script) {
  constexpr std::uint64_t count = 500;
  const auto ends = clear_way(script);
  if (ends[0] == nullptr) return;
  void* const shared = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  auto& sum = *new (shared) std::atomic<std::uint64_t>();
  // Single bytes, since the kernel too may split anything longer between two readers. A zero ends one.
  const auto read_all = [&] {
    for (std::uint8_t got = 0; must(read(ends[1]->fds[0], &got, 1), "read") == 1 && got != 0;) sum += got * got;
  };
  const auto write_all = [&] {
    const std::jthread second(read_all);
    for (std::uint64_t number = 0; number < count + 2; ++number) {
      const std::uint8_t byte = number < count ? 1 + number % 255 : 0;
      must(write(ends[0]->fds[0], &byte, 1), "write");
    }
  };
  beside(script, read_all, write_all);
  observe("sum", static_cast<long>(sum));
  munmap(shared, 4096);
}

void act_in_child(Script& script, const std::function<void()>& steps) {
  script.was_shared = true;
  const unsigned seed = script.random();
  const pid_t child = must(script.below(4) == 0 ? _Fork() : fork(), "fork");
  if (child != 0) return await(child);
  alarm(60);
  script.random.seed(seed);
  script.is_child = true;
  steps();
  if (script.below(3) == 0) raise(SIGKILL);
  for (const Script::End& end : script.ends) {
    if (script.below(2) == 0) close(end.fds[0]);
  }
  _exit(0);
}

// The new program reads some of what is unread, and writes some more.
void act_in_new_program(Script& script) {
  constexpr int inherited = 200;
  Script::End& end = script.any_end();
  const int fd = script.any_fd(end);
  const std::size_t reads = script.below(end.in->unread() + 1);
  const std::size_t writes = end.out->ended ? 0 : script.any_size(Script::most_unread - end.out->unread());
  std::vector<std::string> words{"/proc/self/exe"};
  for (const std::uint64_t number : {std::uint64_t{inherited}, end.in->read, reads, end.out->written, writes}) {
    words.push_back(std::to_string(number));
  }
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });

  pid_t child = 0;
  const unsigned how = script.below(5);
  if (how == 0) {
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, inherited);
    observe("posix_spawn", posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ));
    posix_spawn_file_actions_destroy(&actions);
  } else {
    child = how == 1 ? vfork() : fork();  // NOLINT(bugprone-unsafe-functions)
  }
  if (child == 0) {
    dup2(fd, inherited);
    close_range(STDERR_FILENO + 1, inherited - 1, 0);
    closefrom(inherited + 1);
    execv("/nonexistent", arguments.data());
    execv(arguments[0], arguments.data());
    _exit(EXIT_FAILURE);
  }
  await(child);
  script.was_shared = true;
  end.in->read += reads;
  end.out->written += writes;
  script.settle();
}

int be_new_program(std::span<char*> arguments) {
  if (arguments.size() != 6) {
    std::fputs("usage: sockets_script FIRST_SEED COUNT\n", stderr);
    return EXIT_FAILURE;
  }
  const auto number = [&](std::size_t at) { return std::stoul(arguments[at]); };
  const int fd = static_cast<int>(number(1));
  std::mt19937 random(number(2));
  alarm(120);
  read_stream(fd, number(2), number(3), random);
  write_stream(fd, number(4), number(5), random);
  return EXIT_SUCCESS;
}

}  // namespace weft::test
