// Copying bytes, and writing and reading little-endian records.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.hpp"

namespace weft {

static_assert(std::endian::native == std::endian::little,
              "the wire format is the memory layout of a little-endian host");

using Span = std::span<std::byte>;
using ConstSpan = std::span<const std::byte>;
using Buffer = std::vector<std::byte>;

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void store(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof value);
}

template <class T>
  requires std::is_trivially_copyable_v<T>
ConstSpan bytes_of(const T& value) {
  return std::as_bytes(std::span(&value, 1));
}

// Copies the first and the last sizeof(T) bytes, which may overlap.
template <class T>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from, std::size_t size) {
  store(to, load<T>(from));
  store(to + size - sizeof(T), load<T>(from + size - sizeof(T)));
}

// memcpy of up to `longest_short_copy` bytes, with no call. The pointers may be null if `size` is 0.
inline constexpr std::size_t longest_short_copy = 48;
[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from, std::size_t size) {
  using Wide = std::array<std::byte, 16>;
  if (size >= 8 && size <= 16) [[likely]] {
    copy_ends<std::uint64_t>(to, from, size);
  } else if (size > 16) {
    copy_ends<Wide>(to, from, size);
    if (size > 32) store(to + 16, load<Wide>(from + 16));
  } else if (size >= 4) {
    copy_ends<std::uint32_t>(to, from, size);
  } else if (size != 0) {
    copy_ends<std::byte>(to, from, size);
    to[size / 2] = from[size / 2];
  }
}

// memcpy without a call for the commonest small sizes. The pointers may be null if `size` is 0.
[[gnu::always_inline]] inline void copy_bytes(std::byte* to, const std::byte* from, std::size_t size) {
  if (size >= 8 && size <= 16) {
    copy_ends<std::uint64_t>(to, from, size);
  } else if (size != 0) {
    std::memcpy(to, from, size);
  }
}

constexpr std::size_t round_up(std::size_t size, std::size_t unit) { return (size + unit - 1) / unit * unit; }

inline bool contains(ConstSpan whole, ConstSpan part) {
  const auto offset = reinterpret_cast<std::uintptr_t>(part.data()) - reinterpret_cast<std::uintptr_t>(whole.data());
  return offset <= whole.size() && part.size() <= whole.size() - offset;
}

// Fills `bytes`, at most 256 of them, from the kernel's random source.
void fill_random(Span bytes);

template <class T>
T random_value() {
  T value{};
  fill_random(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Builds a record in a growing buffer.
class Writer {
 public:
  template <class T>
    requires std::has_unique_object_representations_v<T>
  Writer& put(const T& value) {
    return raw(bytes_of(value));
  }
  Writer& raw(ConstSpan bytes);
  // A 32-bit length, then the bytes.
  Writer& blob(ConstSpan bytes) { return put(static_cast<std::uint32_t>(bytes.size())).raw(bytes); }
  Writer& text(std::string_view text) { return blob(std::as_bytes(std::span(text))); }

  Buffer take() { return std::move(bytes_); }

 private:
  Buffer bytes_;
};

// Reads untrusted input: going past the end throws Error.
class Reader {
 public:
  explicit Reader(ConstSpan bytes) : rest_(bytes) {}

  template <class T>
  T get() {
    return load<T>(raw(sizeof(T)).data());
  }
  ConstSpan raw(std::size_t size) {
    if (size > rest_.size()) fail(Errc::invalid_argument, "a record is cut short");
    const ConstSpan bytes = rest_.first(size);
    rest_ = rest_.subspan(size);
    return bytes;
  }
  ConstSpan blob() { return raw(get<std::uint32_t>()); }
  std::string text();  // a blob, passed through printable()

  ConstSpan rest() const { return rest_; }

 private:
  ConstSpan rest_;
};

}  // namespace weft
