// The settings of the rc link, read into plain values. base/setting_table.cpp describes each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "rdma/queue_tuning.hpp"

namespace weft::rc {

struct PoolTuning {
  PoolTuning(const Settings& settings, const std::string& direction);

  std::size_t first_chunk;  // this and the next are counts of buffers
  std::size_t limit;
  std::size_t factor;
  std::size_t chunk_bytes;
};

struct Tuning : rdma::QueueTuning {
  explicit Tuning(const Settings& settings);  // throws Error for an unknown allocator or conflicting limits

  PoolTuning send_pool;
  PoolTuning receive_pool;
  std::uint32_t signal_interval;
  std::uint32_t window;
  std::uint8_t timeout_code;
  std::uint8_t retries;
  std::size_t peer_limit;
  std::size_t keep_pinned_from;  // the least buffer that is registered if it can stay so
  std::size_t pin_once_from;     // and if it cannot
  std::size_t pin_limit;
  bool on_demand_paging;
  bool adapter_atomics;
  Log::Level failure_level;
};

}  // namespace weft::rc
