// Payloads in which a lost, repeated or misplaced byte shows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace weft::test {

using Data = std::vector<std::byte>;

// Writes the start of the endless pattern that `seed` names.
void fill(std::span<std::byte> bytes, std::uint64_t seed);
Data pattern(std::size_t size, std::uint64_t seed);
// How many leading bytes are those that fill() writes.
std::size_t intact(std::span<const std::byte> bytes, std::uint64_t seed);
inline bool has_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
  return intact(bytes, seed) == bytes.size();
}
bool all_zero(std::span<const std::byte> bytes);

// Zeroed pages of their own, which cost nothing until they are touched.
class Pages {
 public:
  explicit Pages(std::size_t size);
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages();
  std::span<std::byte> bytes() const { return bytes_; }
  // Frees them but keeps their addresses, so that any later access crashes.
  void revoke() const;
  // Puts new pages at the same addresses.
  void replace() const;

 private:
  std::span<std::byte> bytes_;
};

}  // namespace weft::test
