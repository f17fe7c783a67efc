// Reads the numbers at the start of a small file of /proc, without allocating.
#pragma once

#include <array>
#include <cctype>

#include "sockets/plain_fd.hpp"

namespace weft::sockets {

// Each run of digits is a number. Those that are missing are 0.
template <std::size_t count>
std::array<unsigned long, count> numbers_in(const char* path) {
  const KeepErrno keep;
  const PlainFd file(sys(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC));
  std::array<char, 96> text{};
  sys(SYS_read, file.get(), text.data(), text.size() - 1);
  std::array<unsigned long, count> numbers{};
  char* at = text.data();
  for (unsigned long& number : numbers) {
    while (*at != '\0' && std::isdigit(*at) == 0) ++at;
    number = std::strtoul(at, &at, 10);
  }
  return numbers;
}

}  // namespace weft::sockets
