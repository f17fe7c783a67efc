// Counts allocations. A program that links this has malloc() and its kin replaced, unless a sanitizer owns them.
#pragma once

#include <cstddef>

namespace weft::test {

std::size_t thread_allocations();

// A thread that was preempted may find the keeper standing in, and pays for that. So one clean run is the proof.
bool one_clean_run(const auto& count, const auto& run) {
  for (int attempt = 0; attempt < 300; ++attempt) {
    const std::size_t before = count();
    run();
    if (count() == before) return true;
  }
  return false;
}

}  // namespace weft::test
