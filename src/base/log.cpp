// Implements Log, and owns the process's sink.
#include "base/log.hpp"

#include <fmt/format.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "base/fork.hpp"
#include "base/quiet_writes.hpp"

namespace weft {
namespace {

struct SinkSlot {
  // The sink may log or replace itself. fork() does not wait for it, since the forking thread may hold its locks.
  RenewableMutex<std::recursive_mutex> mutex;
  std::shared_ptr<const LogSink> sink;  // changed under the mutex and a ForkLock
  bool running = false;                 // needs the mutex
};

// Null until the first set_log_sink(). Never destroyed: keepers may still log while the process exits.
std::atomic<SinkSlot*> sink_slot = nullptr;

SinkSlot& make_sink_slot() {
  static SinkSlot* const slot = [] {
    auto made = std::make_unique<SinkSlot>();
    on_fork(nullptr, nullptr, [] {
      SinkSlot* const inherited = sink_slot;
      if (inherited == nullptr) return;
      inherited->mutex.renew();
      inherited->running = false;
    });
    return sink_slot = made.release();
  }();
  return *slot;
}

bool give_to_sink(Log::Level level, std::string_view line) noexcept {
  SinkSlot* const slot = sink_slot;
  if (slot == nullptr) return false;
  const std::lock_guard lock(slot->mutex.get());
  const std::shared_ptr sink = slot->sink;
  if (!sink || slot->running) return false;
  slot->running = true;
  try {
    (*sink)(level, line);
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is nowhere to report it
  }
  slot->running = false;
  return true;
}

void write_to_standard_error(Log::Level level, std::string_view line) noexcept {
  std::array<char, 40> prefix{};
  const char* const kind = level == Log::Level::warn ? "warning: " : "";
  const std::size_t size = fmt::format_to_n(prefix.data(), prefix.size(), "weft[{}]: {}", getpid(), kind).size;
  char newline = '\n';
  const iovec pieces[] = {{prefix.data(), size}, {const_cast<char*>(line.data()), line.size()}, {&newline, 1}};
  // A single write keeps the lines of several processes from mixing. If it fails, there is nowhere to report it.
  write_quietly([&] { return writev(STDERR_FILENO, pieces, std::size(pieces)); });
}

}  // namespace

void set_log_sink(LogSink sink) {
  SinkSlot& slot = make_sink_slot();
  // Declared before the locks, so that the old sink's captures are destroyed outside them.
  std::shared_ptr<const LogSink> other = sink ? std::make_shared<LogSink>(std::move(sink)) : nullptr;
  const std::lock_guard lock(slot.mutex.get());
  const ForkLock no_fork;
  slot.sink.swap(other);
}

bool Log::enabled(Level level) const {
  switch (level_) {
    case Level::off: return false;
    case Level::warn: return level == Level::warn;
    case Level::info: return level == Level::warn || level == Level::info;
    case Level::debug: return true;
  }
  return false;
}

void Log::write(Level level, fmt::string_view format, fmt::format_args args) const noexcept {
  if (!enabled(level)) return;
  const int error = errno;
  fmt::basic_memory_buffer<char, 1024> line;
  try {
    fmt::vformat_to(fmt::appender(line), format, args);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the start of the line is better than nothing
  }
  const std::string_view text(line.data(), line.size());
  if (!give_to_sink(level, text)) write_to_standard_error(level, text);
  errno = error;
}

}  // namespace weft
