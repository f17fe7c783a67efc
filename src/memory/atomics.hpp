// Atomic operations on words in host memory. They use the CPU's instructions, so operations on one word are atomic with
// respect to each other whichever link they came over. No state.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "weft/detail.hpp"

namespace weft {

using detail::WordType;

// The values are part of the wire format.
enum class Opcode : std::uint8_t {
  load = 0,
  add = 1,
  min = 2,
  max = 3,
  bit_and = 4,
  bit_or = 5,
  bit_xor = 6,
  exchange = 7,
  multiply = 8,
  logical_and = 9,
  logical_or = 10,
  logical_xor = 11,
  // The swaps take a second operand, `compare`. For example, swap_less stores `operand` if `compare` < the word.
  swap_same_bits = 12,
  swap_equal = 13,
  swap_not_equal = 14,
  swap_less_equal = 15,
  swap_less = 16,
  swap_greater_equal = 17,
  swap_greater = 18,
  swap_masked = 19,  // stores the bits of `operand` that are set in `compare`
};

// `count` words, each handled atomically on its own. No pointer needs to be aligned.
struct AtomicCall {
  Opcode opcode;
  WordType type;
  std::uint32_t count = 1;
  const void* operand = nullptr;  // unused by `load`
  const void* compare = nullptr;  // used only if compares()
  void* before = nullptr;         // receives the words' previous values; may be null

  bool valid() const;  // whether the opcode and the type are known, and can be combined
  bool compares() const {
    switch (opcode) {
      case Opcode::swap_same_bits:
      case Opcode::swap_equal:
      case Opcode::swap_not_equal:
      case Opcode::swap_less_equal:
      case Opcode::swap_less:
      case Opcode::swap_greater_equal:
      case Opcode::swap_greater:
      case Opcode::swap_masked: return true;
      default: return false;
    }
  }
  // 0 for an unknown type.
  std::size_t word_size() const {
    switch (type) {
      case WordType::i8:
      case WordType::u8: return 1;
      case WordType::i16:
      case WordType::u16: return 2;
      case WordType::i32:
      case WordType::u32:
      case WordType::f32: return 4;
      case WordType::i64:
      case WordType::u64:
      case WordType::f64: return 8;
    }
    return 0;
  }
  std::size_t size() const { return count * word_size(); }
  std::size_t operand_size() const { return opcode == Opcode::load ? 0 : size(); }
  std::size_t compare_size() const { return compares() ? size() : 0; }
};

[[gnu::always_inline]] inline bool AtomicCall::valid() const {
  if (word_size() == 0) return false;
  switch (opcode) {
    case Opcode::bit_and:
    case Opcode::bit_or:
    case Opcode::bit_xor:
    case Opcode::swap_masked: return type != WordType::f32 && type != WordType::f64;
    case Opcode::load:
    case Opcode::add:
    case Opcode::min:
    case Opcode::max:
    case Opcode::exchange:
    case Opcode::multiply:
    case Opcode::logical_and:
    case Opcode::logical_or:
    case Opcode::logical_xor:
    case Opcode::swap_same_bits:
    case Opcode::swap_equal:
    case Opcode::swap_not_equal:
    case Opcode::swap_less_equal:
    case Opcode::swap_less:
    case Opcode::swap_greater_equal:
    case Opcode::swap_greater: return true;
  }
  return false;
}

void apply_any(const AtomicCall& call, std::byte* words);

// Executes a valid() call. `words` must be aligned to the word size. A counter's addition, the commonest, is inline.
[[gnu::always_inline]] inline void apply(const AtomicCall& call, std::byte* words) {
  if (call.opcode != Opcode::add || call.type != WordType::u64 || call.count != 1) return apply_any(call, words);
  const std::uint64_t before = std::atomic_ref(*reinterpret_cast<std::uint64_t*>(words))
                                   .fetch_add(load<std::uint64_t>(static_cast<const std::byte*>(call.operand)));
  if (call.before != nullptr) store(static_cast<std::byte*>(call.before), before);
}

}  // namespace weft
