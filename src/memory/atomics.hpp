// Atomic operations on words in memory: always the CPU's own, so that all links agree on one word.
#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/detail.hpp"

namespace weft {

using detail::WordType;

// The first eight are AtomicOp's. The values are part of the wire format.
enum class Opcode : std::uint8_t {
  load,
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  multiply,
  logical_and,
  logical_or,
  logical_xor,
  // The rest take a second operand, `compare`. They store `operand` if `compare` stands in that relation to the word.
  swap_same_bits,
  swap_equal,
  swap_not_equal,
  swap_less_equal,
  swap_less,
  swap_greater_equal,
  swap_greater,
  swap_masked,  // stores the bits of `operand` that are set in `compare`
};

// `count` words, each handled atomically on its own. No pointer needs to be aligned.
struct AtomicCall {
  Opcode opcode;
  WordType type;
  std::uint32_t count = 1;
  const void* operand = nullptr;  // unless the opcode is `load`
  const void* compare = nullptr;  // if it compares()
  void* before = nullptr;         // optional

  bool valid() const;  // a known opcode that suits a known type
  bool compares() const { return opcode >= Opcode::swap_same_bits; }
  std::size_t word_size() const {
    if (type >= WordType::f32) return type == WordType::f32 ? 4 : 8;
    return std::size_t{1} << (static_cast<unsigned>(type) / 2);
  }
  std::size_t size() const { return count * word_size(); }
  std::size_t operand_size() const { return opcode == Opcode::load ? 0 : size(); }
  std::size_t compare_size() const { return compares() ? size() : 0; }
};

// Carries out a valid call on aligned words.
void apply(const AtomicCall& call, std::byte* words);

}  // namespace weft
