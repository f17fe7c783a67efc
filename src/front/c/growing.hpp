// Reads and writes the structures that start with `struct_size`, whichever release the program was built with.
#pragma once

#include <algorithm>
#include <cstring>

#include "front/c/boundary.hpp"

namespace weft::c {

// Refuses a size that no release's structure has, as one that was never set is likely to be.
inline std::size_t checked_size(std::size_t size, const char* argument) {
  constexpr std::size_t largest = 4096;
  if (size == 0 || size > largest || size % alignof(std::size_t) != 0) {
    refuse(argument, "has a wrong struct_size; set that to the structure's sizeof");
  }
  return size;
}

// The fields that both the program and the library know. The others are zero.
template <class T>
T known_fields(const T* given, const char* argument) {
  T known{};
  if (given != nullptr) std::memcpy(&known, given, std::min(checked_size(given->struct_size, argument), sizeof known));
  return known;
}

// A later release's field asks for something that this one cannot do, unless it is zero.
template <class T>
void refuse_unknown_fields(const T* given, const char* argument) {
  if (given == nullptr || given->struct_size <= sizeof(T)) return;
  const auto* const bytes = reinterpret_cast<const unsigned char*>(given);
  if (std::any_of(bytes + sizeof(T), bytes + given->struct_size, [](unsigned char byte) { return byte != 0; })) {
    refuse(argument, "sets a field that this release does not know");
  }
}

template <class T>
[[gnu::noinline]] T read_other_size(const T* given, const char* argument) {
  const T known = known_fields(given, argument);
  refuse_unknown_fields(given, argument);
  return known;
}

template <class T>
[[gnu::always_inline]] inline T read_struct(const T* given, const char* argument) {
  if (given == nullptr) return {};
  return given->struct_size == sizeof(T) ? *given : read_other_size(given, argument);
}

// A structure of the program's to be filled, or none. It is checked here, before the call has any effect.
template <class T>
class Output {
 public:
  Output(T* to, const char* argument) : to_(to) {
    if (to != nullptr && to->struct_size != sizeof(T)) checked_size(to->struct_size, argument);
  }

  void write(T value) const {
    if (to_ == nullptr) return;
    const std::size_t size = value.struct_size = to_->struct_size;
    if (size == sizeof value) [[likely]] {
      *to_ = value;
    } else {
      std::memset(to_, 0, size);
      std::memcpy(to_, &value, std::min(size, sizeof value));
    }
  }

 private:
  T* to_;
};

}  // namespace weft::c
