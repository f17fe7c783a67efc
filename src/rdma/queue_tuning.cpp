// Implements QueueTuning.
#include "rdma/queue_tuning.hpp"

#include <sys/mman.h>

#include <algorithm>

namespace weft::rdma {
namespace {

// The size is named, since the default is 512 MiB on some ARM kernels.
constexpr int huge_page_bits = 21;
constexpr std::size_t huge_page = std::size_t{1} << huge_page_bits;
constexpr int huge_flags = MAP_HUGETLB | (huge_page_bits << MAP_HUGE_SHIFT);

std::uint32_t count_or(const Settings& settings, std::string_view name, std::uint32_t automatic = 0) {
  return static_cast<std::uint32_t>(settings.number_or(name, automatic));
}

}  // namespace

QueueTuning::QueueTuning(const Settings& settings, Defaults defaults)
    : send_queue(count_or(settings, "ib_tx_queue_len", defaults.send_queue)),
      receive_queue(count_or(settings, "ib_rx_queue_len", defaults.receive_queue)),
      send_batch(count_or(settings, "ib_tx_max_batch")),
      receive_batch(std::min(count_or(settings, "ib_rx_max_batch"), receive_queue / 4)),
      send_poll(count_or(settings, "ib_tx_max_poll")),
      receive_poll(count_or(settings, "ib_rx_max_poll")),
      inline_size(count_or(settings, "ib_tx_min_inline", defaults.inline_size)),
      allocators(settings.list("ib_alloc")) {
  for (const std::string& name : allocators) {
    if (name != "huge" && name != "thp" && name != "mmap") {
      fail(Errc::invalid_argument, "WEFT_IB_ALLOC: \"{}\" is not one of huge, thp, mmap", printable(name));
    }
  }
}

void QueueTuning::check_depths(const ibv_device_attr& device, int receive_limit) const {
  const auto check_depth = [&](std::string_view variable, std::int64_t depth, int limit) {
    limit = std::min(limit, device.max_cqe);
    if (depth > limit) fail(Errc::invalid_argument, "{} is above the device's limit of {}", variable, limit);
  };
  check_depth("WEFT_IB_TX_QUEUE_LEN", send_queue, device.max_qp_wr);
  check_depth("WEFT_IB_RX_QUEUE_LEN", receive_queue, receive_limit);
}

Mapping QueueTuning::allocate(std::size_t size, const Log& log) const {
  for (const std::string& allocator : allocators) {
    try {
      Mapping memory = allocator == "huge" ? Mapping(round_up(size, huge_page), huge_flags) : Mapping(size);
      if (allocator != "thp" || madvise(memory.data(), memory.size(), MADV_HUGEPAGE) == 0) return memory;
    } catch (const Error& error) {
      log.debug("RDMA gets no buffers from \"{}\": {}", allocator, cause(error));
    }
  }
  fail(Errc::out_of_resources, "no allocator of WEFT_IB_ALLOC could give {} bytes", size);
}

}  // namespace weft::rdma
