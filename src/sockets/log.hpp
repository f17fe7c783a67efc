// Lines on standard error, in the form of base/log.hpp, with no allocation or lock. errno is kept.
#pragma once

#include "sockets/options.hpp"

namespace weft::sockets {

inline bool logs(LogLevel level) { return options.log >= level; }

// Writes nothing if standard error is a TCP socket, since no byte but the program's own may enter one.
[[gnu::format(printf, 2, 3)]] void log(LogLevel level, const char* format, ...);

}  // namespace weft::sockets
