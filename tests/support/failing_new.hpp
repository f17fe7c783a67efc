// Makes allocations fail, on any thread. A program that links this has its global operator new replaced.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace weft::test {

// Clang's ThreadSanitizer does not let a program replace operator new.
bool can_fail_allocations();

// The calls that led to an allocation.
struct Backtrace {
  std::string text() const;  // also in the process that forked the one that made it

  std::array<void*, 64> frames{};
  int depth = 0;
};

// Which allocations fail, and what happened. It holds no pointer to the heap, so it may lie in shared memory.
struct AllocationFaults {
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  // Allocations are numbered from 0. Those from `first` to `last` fail.
  std::uint64_t first = none;
  std::uint64_t last = none;
  bool traced = false;
  std::atomic<std::uint64_t> seen = 0;
  std::atomic<std::uint64_t> failed = 0;
  Backtrace first_failed;
  Backtrace last_failed;
};

// Applies `faults` from now on, and counts in it. Null lets every allocation succeed.
void fail_allocations(AllocationFaults* faults);
// Blocks from operator new that have not been deleted.
std::int64_t live_allocations();

// While the innermost of these says so, this thread's allocations neither fail nor count.
class Spared {
 public:
  explicit Spared(bool spared = true);
  Spared(const Spared&) = delete;
  Spared& operator=(const Spared&) = delete;
  ~Spared();

 private:
  bool before_;
};

}  // namespace weft::test
