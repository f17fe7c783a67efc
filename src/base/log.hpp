// Lines on standard error, or to the program's sink. At the default level Weft is silent unless something is wrong. Any
// thread may write one. That never throws or changes errno; without memory, a long line is cut short.
#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string_view>

namespace weft {

class Log {
 public:
  enum class Level : std::uint8_t { off, warn, info, debug };

  explicit Log(Level level) : level_(level) {}

  template <class... Args>
  void warn(fmt::format_string<Args...> format, const Args&... args) const noexcept {
    write(Level::warn, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, const Args&... args) const noexcept {
    write(Level::info, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void debug(fmt::format_string<Args...> format, const Args&... args) const noexcept {
    write(Level::debug, format, fmt::make_format_args(args...));
  }

 private:
  bool enabled(Level level) const;
  void write(Level level, fmt::string_view format, fmt::format_args args) const noexcept;

  Level level_;
};

// Gets each line, with no prefix or newline, on whichever thread wrote it, and one at a time. That thread may hold a
// worker's guard. Exceptions are swallowed, and what is logged from inside the sink goes to standard error.
using LogSink = std::function<void(Log::Level, std::string_view line)>;

// Sets the sink of the whole process; an empty one restores standard error. When this returns, the old sink is not
// running, unless it is the caller. A forked child keeps the sink, and it is not destroyed at exit.
void set_log_sink(LogSink sink);

}  // namespace weft
