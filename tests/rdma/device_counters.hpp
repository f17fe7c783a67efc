// Tells from a Soft-RoCE device's own counters how bytes have reached it.
#pragma once

#include <gtest/gtest.h>

#include <fstream>
#include <functional>
#include <string>

#include "support/pace.hpp"

namespace weft::test {

inline constexpr std::size_t big = 2 * mib;

inline std::uint64_t device_counter(const std::string& device, const std::string& name) {
  const std::string folder = "/sys/class/infiniband/" + device + "/ports/1/hw_counters/";
  std::ofstream(folder + "lifespan") << 0;  // else the kernel answers from a cache
  std::uint64_t count = 0;
  EXPECT_TRUE(std::ifstream(folder + name) >> count);
  return count;
}

// Whether `big` bytes reached `device` in packets that took next to no receives, which only RDMA does.
inline testing::AssertionResult went_by_rdma(const std::string& device, const std::function<void()>& action) {
  const std::uint64_t packets_before = device_counter(device, "rcvd_pkts");
  const std::uint64_t receives_before = device_counter(device, "rdma_recvs");
  action();
  const std::uint64_t packets = device_counter(device, "rcvd_pkts") - packets_before;
  const std::uint64_t receives = device_counter(device, "rdma_recvs") - receives_before;
  return testing::AssertionResult(packets >= big / 4096 && receives < 16)
         << packets << " packets, " << receives << " receives";
}

}  // namespace weft::test
