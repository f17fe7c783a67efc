// Implements Log.
#include "base/log.hpp"

#include <unistd.h>

#include <string>

namespace weft {

bool Log::enabled(Level level) const {
  switch (level_) {
    case Level::off: return false;
    case Level::warn: return level == Level::warn;
    case Level::info: return level == Level::warn || level == Level::info;
    case Level::debug: return true;
  }
  return false;
}

void Log::write(Level level, fmt::string_view format, fmt::format_args args) const {
  if (!enabled(level)) return;
  const std::string line =
      fmt::format("weft[{}]: {}{}\n", getpid(), level == Level::warn ? "warning: " : "", fmt::vformat(format, args));
  // A single write keeps the lines of several processes from mixing. If it fails, there is nowhere to report it.
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft
