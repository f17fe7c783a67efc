// Runs one life (life.hpp) in processes of its own, and says how it went.
#pragma once

#include "limits/life.hpp"

namespace weft::test {

struct Trial {
  std::string links = "shm,tcp";
  bool encrypt = false;
  std::function<void()> hinder{};        // runs in the subject, before it makes its worker
  std::function<void()> hinder_later{};  // once it has both of its peers
  // The subject's allocations that fail. With any, it perseveres, and its peers are quick to give up.
  std::uint64_t first_failing = AllocationFaults::none;
  std::uint64_t last_failing = AllocationFaults::none;
};

struct Verdict {
  // Nothing crashed, hung, spun, leaked a descriptor or got wrong data.
  testing::AssertionResult survived() const;
  testing::AssertionResult worked() const;
  // It survived, and it worked or its error or its log has one of `causes`.
  testing::AssertionResult worked_or_named(std::initializer_list<std::string> causes) const;

  std::string wrong;
  std::string error;
  std::string log;   // the subject's standard error
  std::string link;  // to the server
  std::uint64_t allocations = 0;
  std::int64_t blocks_left = 0;  // after the worker was destroyed
  Backtrace first_failed;
  Backtrace last_failed;
};

Verdict run_trial(const Trial& trial);

}  // namespace weft::test
