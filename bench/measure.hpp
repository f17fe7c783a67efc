// What the benchmarks that use Weft's API share.
#pragma once

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>

namespace bench {

template <class Body>
double seconds(Body body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

inline void pin(int cpu) {
  cpu_set_t set{};
  CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

template <class Body>
void run_in_child(Body body) {
  std::fflush(stdout);
  if (fork() != 0) return;
  body();
  std::fflush(stdout);
  _exit(0);
}

inline void reap() {
  int status = 0;
  if (wait(&status) < 0 || status != 0) throw std::runtime_error("a child failed");
}

}  // namespace bench
