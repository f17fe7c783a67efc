// Implements Tuning and PoolTuning.
#include "link/rc/tuning.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"

namespace weft::rc {
namespace {

std::uint32_t count(const Settings& settings, std::string_view name) {
  return static_cast<std::uint32_t>(settings.number(name));
}

// The adapter waits 4096 ns times 2 to this power. 0 would mean for ever.
std::uint8_t timeout_code_for(Duration timeout) {
  return static_cast<std::uint8_t>(std::bit_width(static_cast<std::uint64_t>(timeout.count() - 1) / 4096));
}

}  // namespace

PoolTuning::PoolTuning(const Settings& settings, const std::string& direction)
    : first_chunk(settings.number("ib_" + direction + "_bufs_grow")),
      limit(settings.number("ib_" + direction + "_max_bufs")),
      factor(settings.number("ib_" + direction + "_grow_factor")),
      chunk_bytes(settings.number("ib_" + direction + "_max_chunk_size")) {
  if (limit < first_chunk) fail(Errc::invalid_argument, "ib_{0}_max_bufs is below ib_{0}_bufs_grow", direction);
}

Tuning::Tuning(const Settings& settings)
    : QueueTuning(settings, {.send_queue = 256, .receive_queue = 4095, .inline_size = 64}),
      send_pool(settings, "tx"),
      receive_pool(settings, "rx"),
      signal_interval(count(settings, "ib_rc_signal_interval")),
      window(count(settings, "ib_rc_window")),
      timeout_code(timeout_code_for(settings.duration("ib_rc_timeout"))),
      retries(static_cast<std::uint8_t>(settings.number("ib_rc_retry_count"))),
      peer_limit(settings.number("ib_max_num_eps")),
      keep_pinned_from(settings.number_or("ib_pin_threshold", std::size_t{16} << 10)),
      pin_once_from(settings.number_or("ib_pin_threshold", std::size_t{256} << 10)),
      pin_limit(settings.number_or("ib_pin_limit", rdma::physical_memory() / 4)),
      on_demand_paging(settings.flag("ib_odp")),
      adapter_atomics(settings.flag("ib_adapter_atomics")),
      failure_level(settings.log_level("ib_failure")) {}

}  // namespace weft::rc
