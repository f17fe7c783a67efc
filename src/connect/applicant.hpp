// A dialler that has proved itself, and waits to be admitted or refused: a plain value.
#pragma once

#include <cstdint>
#include <string>

#include "base/socket.hpp"

namespace weft {

struct Applicant {
  std::uint64_t ticket = 0;  // names it in the decision; never 0
  std::uint64_t worker = 0;
  std::string process;     // "pid 12 on host", in its own words
  SocketAddress remote{};  // AF_UNSPEC if it came only over the Unix socket
};

}  // namespace weft
