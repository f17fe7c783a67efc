// Lines on standard error. At the default level Weft is silent unless something is wrong. Any thread may write one.
#pragma once

#include <fmt/core.h>

#include <cstdint>

namespace weft {

class Log {
 public:
  enum class Level : std::uint8_t { off, warn, info, debug };

  explicit Log(Level level) : level_(level) {}

  template <class... Args>
  void warn(fmt::format_string<Args...> format, const Args&... args) const {
    write(Level::warn, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void info(fmt::format_string<Args...> format, const Args&... args) const {
    write(Level::info, format, fmt::make_format_args(args...));
  }
  template <class... Args>
  void debug(fmt::format_string<Args...> format, const Args&... args) const {
    write(Level::debug, format, fmt::make_format_args(args...));
  }

 private:
  bool enabled(Level level) const;
  void write(Level level, fmt::string_view format, fmt::format_args args) const;

  Level level_;
};

}  // namespace weft
