// A process that cuts, resets and restores the paths between two hosts, as a seed dictates. It always leaves one alive.
#pragma once

#include <unistd.h>

#include <optional>

#include "support/network.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {

class Saboteur {
 public:
  struct Plan {
    std::uint64_t seed = 1;
    // The longest pause between two acts doubles from the first to the second, so that short tests meet some too.
    std::chrono::nanoseconds first_pause = 1ms;
    std::chrono::nanoseconds longest_pause = 200ms;
  };
  struct Tally {
    std::size_t cuts = 0;
    std::size_t resets = 0;
    std::size_t restores = 0;
  };

  // As a Process, it must be started while this one has no worker.
  Saboteur(const Cables& cables, const Plan& plan);
  Saboteur(const Saboteur&) = delete;
  Saboteur& operator=(const Saboteur&) = delete;
  ~Saboteur();

  // It does nothing before this. In another process than the one that made it, this does nothing either.
  void begin() const;
  Tally tally() const;
  // Restores every path, and ends.
  Tally finish();

 private:
  const pid_t parent_ = getpid();
  std::optional<Process> process_;
};

}  // namespace weft::test
