// The settings that this library reads, once, as it is loaded. Their defaults and ranges come from the one table.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>

#include "sockets/clock.hpp"

namespace weft::sockets {

enum class LogLevel : std::uint8_t { off, warn, info, debug };

// How `weft run` tells the library of the relay to other hosts: "USER SHARED NAME". SHARED is 0 if the setting `links`
// leaves out shm.
inline constexpr const char* relay_variable = "_WEFT_SOCKETS_RELAY";

struct Options {
  LogLevel log = LogLevel::warn;
  std::uint64_t upgrade_after = 0;
  std::uint64_t limit = 0;
  Nanoseconds spin{};
  Nanoseconds timeout{};
  bool shared_memory = true;
  uid_t relay_user = 0;
  std::array<char, 64> relay_name{};  // empty if there is no relay
};

inline constinit Options options;

// A bad value causes a warning, and leaves the default.
void read_options();

}  // namespace weft::sockets
