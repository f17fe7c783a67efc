// Implements AtomicCall: one instruction where the CPU has it, otherwise a compare-and-swap loop.
#include "memory/atomics.hpp"

#include <atomic>
#include <type_traits>

#include "base/bytes.hpp"

namespace weft {
namespace {

template <class T>
T combine_bits(Opcode opcode, T word, T operand, T compare) {
  if constexpr (std::is_integral_v<T>) {
    switch (opcode) {
      case Opcode::bit_and: return static_cast<T>(word & operand);
      case Opcode::bit_or: return static_cast<T>(word | operand);
      case Opcode::bit_xor: return static_cast<T>(word ^ operand);
      default: return static_cast<T>((operand & compare) | (word & ~compare));  // swap_masked
    }
  }
  return word;
}

template <class T>
T combine(Opcode opcode, T word, T operand, T compare) {
  // Unsigned arithmetic wraps where signed would overflow.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  switch (opcode) {
    case Opcode::add: return static_cast<T>(static_cast<Wide>(word) + static_cast<Wide>(operand));
    case Opcode::multiply: return static_cast<T>(static_cast<Wide>(word) * static_cast<Wide>(operand));
    case Opcode::min: return operand < word ? operand : word;
    case Opcode::max: return operand > word ? operand : word;
    case Opcode::exchange: return operand;
    case Opcode::logical_and: return static_cast<T>(word != 0 && operand != 0);
    case Opcode::logical_or: return static_cast<T>(word != 0 || operand != 0);
    case Opcode::logical_xor: return static_cast<T>((word != 0) != (operand != 0));
    case Opcode::swap_equal: return compare == word ? operand : word;
    case Opcode::swap_not_equal: return compare != word ? operand : word;
    case Opcode::swap_less_equal: return compare <= word ? operand : word;
    case Opcode::swap_less: return compare < word ? operand : word;
    case Opcode::swap_greater_equal: return compare >= word ? operand : word;
    case Opcode::swap_greater: return compare > word ? operand : word;
    default: return combine_bits(opcode, word, operand, compare);
  }
}

// Returns the word's former value.
template <class T>
T apply_one(Opcode opcode, std::atomic_ref<T> word, T operand, T compare) {
  if (opcode == Opcode::load) return word.load();
  if (opcode == Opcode::exchange) return word.exchange(operand);
  if (opcode == Opcode::swap_same_bits) {
    word.compare_exchange_strong(compare, operand);
    return compare;
  }
  if constexpr (std::is_integral_v<T>) {
    if (opcode == Opcode::add) return word.fetch_add(operand);
  }
  T before = word.load(std::memory_order_relaxed);
  while (!word.compare_exchange_weak(before, combine(opcode, before, operand, compare))) {
  }
  return before;
}

template <class T>
void apply_all(const AtomicCall& call, std::byte* words) {
  for (std::size_t at = 0; at < call.count * sizeof(T); at += sizeof(T)) {
    const auto read = [at](const void* from) { return load<T>(static_cast<const std::byte*>(from) + at); };
    const T before =
        apply_one(call.opcode, std::atomic_ref(*reinterpret_cast<T*>(words + at)),
                  call.opcode == Opcode::load ? T{} : read(call.operand), call.compares() ? read(call.compare) : T{});
    if (call.before != nullptr) store(static_cast<std::byte*>(call.before) + at, before);
  }
}

}  // namespace

void apply_any(const AtomicCall& call, std::byte* words) {
  switch (call.type) {
    case WordType::i8: return apply_all<std::int8_t>(call, words);
    case WordType::u8: return apply_all<std::uint8_t>(call, words);
    case WordType::i16: return apply_all<std::int16_t>(call, words);
    case WordType::u16: return apply_all<std::uint16_t>(call, words);
    case WordType::i32: return apply_all<std::int32_t>(call, words);
    case WordType::u32: return apply_all<std::uint32_t>(call, words);
    case WordType::i64: return apply_all<std::int64_t>(call, words);
    case WordType::u64: return apply_all<std::uint64_t>(call, words);
    case WordType::f32: return apply_all<float>(call, words);
    case WordType::f64: return apply_all<double>(call, words);
  }
}

}  // namespace weft
