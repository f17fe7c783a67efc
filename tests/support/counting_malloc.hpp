// Counts allocations. A program that links this has malloc() and its kin replaced, unless a sanitizer owns them.
#pragma once

#include <cstddef>

#include "support/pace.hpp"

namespace weft::test {

std::size_t thread_allocations();

// A thread that was preempted may find the keeper standing in, and pays for that. So one clean run is the proof, and a
// run must fit into a time slice. A sanitizer makes a round over a hundred times slower, so its runs have fewer rounds.
bool one_clean_run(const auto& count, std::size_t full_rounds, const auto& run) {
  const std::size_t rounds = sanitized ? full_rounds / 200 : scaled(full_rounds);
  for (int attempt = 0; attempt < 300; ++attempt) {
    const std::size_t before = count();
    run(rounds);
    if (count() == before) return true;
  }
  return false;
}

}  // namespace weft::test
