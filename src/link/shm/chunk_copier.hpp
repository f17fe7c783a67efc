// Copies full chunks out of a peer's memory, by whichever of two methods is faster on this machine just now. It owns
// only its timings.
//
// The bytes lie in another core's cache. Some processors fetch them fastest with `rep movsb`, which memcpy uses, and
// others with a loop that prefetches; it also depends on where the two cores are. So now and then both are timed.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>

#include "base/clock.hpp"

namespace weft::shm {

using CopyMethod = void (*)(std::byte* to, const std::byte* from, std::size_t size);
// The loop, for a multiple of 64 bytes; or null on a processor that it does not suit.
CopyMethod prefetching_copy();

template <class Timekeeper = Clock>
class ChunkCopier {
 public:
  static constexpr std::size_t samples = 7;    // of each method in a trial
  static constexpr std::size_t period = 1024;  // chunks from one trial to the next

  explicit ChunkCopier(CopyMethod rival = prefetching_copy()) : rival_(rival) {}

  // All chunks must be of one size.
  void copy(std::byte* to, const std::byte* from, std::size_t size) {
    const std::size_t turn = count_++ % period;
    if (rival_ == nullptr || turn >= times_.size()) return copy_by(rival_wins_, to, from, size);
    // They alternate, so that both meet the same conditions.
    const std::size_t method = turn % 2;
    const Time start = Timekeeper::now();
    copy_by(method != 0, to, from, size);
    times_[(method * samples) + (turn / 2)] = Timekeeper::now() - start;
    // The rival has to be a tenth faster.
    if (turn + 1 == times_.size()) rival_wins_ = 10 * median(1) < 9 * median(0);
  }

 private:
  void copy_by(bool rival, std::byte* to, const std::byte* from, std::size_t size) const {
    rival ? rival_(to, from, size) : static_cast<void>(std::memcpy(to, from, size));
  }
  Duration median(std::size_t method) {
    Duration* const first = &times_[method * samples];
    std::nth_element(first, first + (samples / 2), first + samples);
    return first[samples / 2];
  }

  const CopyMethod rival_;
  bool rival_wins_ = false;
  std::size_t count_ = 0;
  std::array<Duration, 2 * samples> times_{};  // memcpy's, and then the rival's
};

}  // namespace weft::shm
