// Everything that Weft parses, as functions of arbitrary bytes. Each aborts, or trips a sanitizer, if Weft errs.
// libfuzzer.cpp hands them to libFuzzer, and replay.cpp runs their seeds as ordinary tests.
#pragma once

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "base/bytes.hpp"

namespace weft::fuzz {

void address(ConstSpan bytes);
void settings(ConstSpan bytes);
void device_address(ConstSpan bytes);
void handshake(ConstSpan bytes);
void frames(ConstSpan bytes);
void bond(ConstSpan bytes);
void tcp_records(ConstSpan bytes);
void ring(ConstSpan bytes);
void packets(ConstSpan bytes);
void socket_page(ConstSpan bytes);

struct Target {
  std::string_view name;
  void (*run)(ConstSpan bytes);
};

inline constexpr Target targets[] = {
    {"address", address},
    {"settings", settings},
    {"handshake", handshake},
    {"frames", frames},
    {"bond", bond},
    {"tcp_records", tcp_records},
    {"ring", ring},
    {"packets", packets},
    {"socket_page", socket_page},
#if WEFT_HAVE_VERBS
    {"device_address", device_address},
#endif
};

// The inputs in seeds/NAME.txt.
std::vector<Buffer> seeds_of(const Target& target);

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", what);
  std::abort();
}

// Hands out a fuzzer's bytes, and zeros after their end.
class Input {
 public:
  explicit Input(ConstSpan bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  ConstSpan raw(std::size_t most) {
    const ConstSpan bytes = rest_.first(std::min(most, rest_.size()));
    rest_ = rest_.subspan(bytes.size());
    return bytes;
  }
  std::uint8_t byte() { return empty() ? 0 : std::to_integer<std::uint8_t>(raw(1)[0]); }
  // A byte of length, and that many. A copy, so that a sanitizer sees its end.
  Buffer piece() {
    const ConstSpan bytes = raw(byte());
    return {bytes.begin(), bytes.end()};
  }
  std::string_view text() {
    const ConstSpan bytes = raw(rest_.size());
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

 private:
  ConstSpan rest_;
};

}  // namespace weft::fuzz
