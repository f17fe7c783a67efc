// Registers one session's receives with its adapters, and owns the registrations whose keys the peer has. Every call
// needs the worker's guard.
//
// A registration may be kept for the buffer's next use, and its key then stays good. That is safe only once the peer
// has reported the message as written. If a message ends in any other way, a write may still be on its way, so the
// registration is revoked.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>

#include "protocol/resources.hpp"
#include "protocol/session/outbox.hpp"

namespace weft {

// Each call takes a message that is landing in a receive.
class ReceiveKeys {
 public:
  ReceiveKeys(Resources& resources, Outbox& outbox) : resources_(resources), outbox_(outbox) {}

  // None if the payload must come as a stream. A long buffer has no key while it is being pinned; its first message is
  // copied, which is about as fast. Throws std::bad_alloc.
  RailKeys add(const Arrival& message, const Cursor& buffer);
  // These two do nothing for a message that has no key.
  void on_written(const Arrival& message);
  void revoke(const Arrival& message);

 private:
  using Registrations = boost::container::small_vector<std::shared_ptr<Registration>, 1>;  // one for each rail

  RailKeys add_on_device(const Arrival& message, const Cursor& buffer);
  template <class Enlist>
  RailKeys add_to_each_adapter(std::uint32_t id, Span buffer, Enlist enlist);
  bool is_too_short(Span buffer) const;

  Resources& resources_;
  Outbox& outbox_;
  boost::unordered_flat_map<std::uint32_t, Registrations> receives_;  // by message id
  // A key for device memory costs far more to make than one for the host's. So after the peer has left one unused, it
  // gets none for a second.
  Time device_keys_from_{};
};

}  // namespace weft
