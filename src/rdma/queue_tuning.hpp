// The settings of queues and buffers that the rc and ud links share, read into plain values. base/setting_table.cpp
// describes each.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/mapping.hpp"
#include "base/settings.hpp"
#include "rdma/verbs.hpp"

namespace weft::rdma {

struct QueueTuning {
  // What "auto" means for a link. mlx5 adds one entry to a completion queue or a shared receive queue, and rounds that
  // up to a power of two in locked memory. So depths are one short of such a power.
  struct Defaults {
    std::uint32_t send_queue;
    std::uint32_t receive_queue;
    std::uint32_t inline_size;
  };

  QueueTuning(const Settings& settings, Defaults defaults);  // throws Error for an unknown allocator

  // These two throw Error. `receive_limit` is the device's for the kind of receive queue in use.
  void check_depths(const ibv_device_attr& device, int receive_limit) const;
  Mapping allocate(std::size_t size, const Log& log) const;

  std::uint32_t send_queue;
  std::uint32_t receive_queue;
  std::uint32_t send_batch;
  std::uint32_t receive_batch;
  std::uint32_t send_poll;
  std::uint32_t receive_poll;
  std::uint32_t inline_size;
  std::vector<std::string> allocators;
};

}  // namespace weft::rdma
