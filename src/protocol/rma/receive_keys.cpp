// Implements ReceiveKeys.
#include "protocol/rma/receive_keys.hpp"

#include "protocol/device/payload.hpp"
#include "protocol/device/traffic.hpp"
#include "protocol/session/conversation.hpp"

namespace weft {
namespace {

constexpr const char* device_key_unused = "the peer's adapter has not written a message for which it had the key";

}  // namespace

// `enlist` registers the buffer with a RemoteAccess, or returns null.
template <class Enlist>
RailKeys ReceiveKeys::add_to_each_adapter(std::uint32_t id, Span buffer, Enlist enlist) {
  RailKeys keys;
  for (const auto [rail, adapter] : outbox_.paths().adapters()) {
    std::shared_ptr<Registration> registration = enlist(*adapter);
    const std::optional<AdapterKey> key = registration ? registration->key(buffer.data()) : std::nullopt;
    if (!key) continue;
    keys.push_back({*key, rail});
    receives_[id].push_back(std::move(registration));
  }
  return keys;
}

bool ReceiveKeys::is_too_short(Span buffer) const {
  return buffer.size() < outbox_.paths().adapters().front().access->least_kept();
}

RailKeys ReceiveKeys::add(const Arrival& message, const Cursor& buffer) {
  if (message.receive->on_device()) return add_on_device(message, buffer);
  const Span run = buffer.run();
  if (run.size() != buffer.left() || is_too_short(run)) return {};
  const auto lease = resources_.regions.lease_at(message.conversation.mailbox().registry(), run);
  return add_to_each_adapter(message.id, run,
                             [&](RemoteAccess& adapter) { return adapter.register_receive(run, lease.get()); });
}

RailKeys ReceiveKeys::add_on_device(const Arrival& message, const Cursor& buffer) {
  const Span run = buffer.run();
  Ways& ways = outbox_.devices().ways;
  if (run.size() != buffer.left()) {
    ways.note_detour("a receive into several buffers goes by frames");
  } else if (is_too_short(run)) {
    ways.note_detour(too_short_for_rdma);
  } else if (Clock::now() < device_keys_from_) {
    ways.note_detour(device_key_unused);
  } else {
    return add_to_each_adapter(message.id, run, [&](RemoteAccess& adapter) {
      const DeviceRegistration made = adapter.register_device_receive(driver_of(*message.receive), run);
      if (made.why_not) ways.note_detour(made.why_not);
      return made.registration;
    });
  }
  return {};
}

void ReceiveKeys::on_written(const Arrival& message) {
  const bool had_key = receives_.erase(message.id) != 0;
  if (had_key && message.receive->on_device()) outbox_.devices().ways.count(Way::dma_buf, message.missing);
}

void ReceiveKeys::revoke(const Arrival& message) {
  const auto found = receives_.find(message.id);
  if (found == receives_.end()) return;
  for (const std::shared_ptr<Registration>& registration : found->second) registration->revoke();
  receives_.erase(found);
  if (message.payload == Arrival::Payload::here && message.receive->on_device()) {
    device_keys_from_ = after(1s);
    outbox_.devices().ways.note_detour(device_key_unused);
  }
}

}  // namespace weft
