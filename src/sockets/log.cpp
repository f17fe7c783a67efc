#include "sockets/log.hpp"

#include <algorithm>

#include "base/quiet_writes.hpp"
#include "sockets/libc.hpp"
#include "sockets/process.hpp"
#include "sockets/tcp.hpp"

namespace weft::sockets {

void log(LogLevel level, const char* format, ...) {
  if (!logs(level) || process::is_passive() || tcp::is_tcp(STDERR_FILENO)) return;
  const KeepErrno keep;
  std::array<char, 400> line{};
  int size =
      std::snprintf(line.data(), line.size(), "weft[%d]: %s", getpid(), level == LogLevel::warn ? "warning: " : "");
  va_list arguments;
  va_start(arguments, format);
  size += std::vsnprintf(line.data() + size, line.size() - size, format, arguments);
  va_end(arguments);
  size = std::min<int>(size, line.size() - 1);
  line[size++] = '\n';
  write_quietly([&] { return real::syscall(SYS_write, STDERR_FILENO, line.data(), static_cast<long>(size)); });
}

}  // namespace weft::sockets
