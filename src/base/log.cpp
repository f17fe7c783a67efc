#include "base/log.hpp"

#include <unistd.h>

#include <string>

namespace weft {

void Log::write(Level level, fmt::string_view format, fmt::format_args args) const {
  if (level > level_) return;
  const std::string line =
      fmt::format("weft[{}]: {}{}\n", getpid(), level == Level::warn ? "warning: " : "", fmt::vformat(format, args));
  // One write, so that the lines of several processes do not mix. There is nobody to tell if it fails.
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace weft
