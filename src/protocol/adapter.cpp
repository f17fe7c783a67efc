// Puts, gets, atomics and large messages through an adapter, on links that have one.
//
// This is only ever a short cut. Whatever the adapter cannot do, or fails to do, goes by frames, where the target
// checks it again and names the error. A region's grant comes as a mapping would, after its key has been checked; a
// receive's grant comes with its `clear` frame, and a `written` frame then stands for the whole stream.
#include "protocol/session.hpp"

namespace weft {
namespace {

// What the adapter would do for an atomic, if it can do it at all.
bool describe_atomic(const AtomicCall& call, Transfer& transfer) {
  const std::uint64_t address = transfer.remote.address + transfer.extents[0].offset;
  if (transfer.remote.atomics == 0 || call.count != 1 || address % 8 != 0) return false;
  if (call.type != WordType::u64 && call.type != WordType::i64) return false;
  const bool swaps = call.opcode == Opcode::swap_same_bits || call.opcode == Opcode::swap_equal;
  if (!swaps && call.opcode != Opcode::add && call.opcode != Opcode::load) return false;
  transfer.kind = swaps ? Transfer::Kind::compare_swap : Transfer::Kind::add;
  if (call.opcode != Opcode::load) transfer.operand = load<std::uint64_t>(static_cast<const std::byte*>(call.operand));
  if (swaps) transfer.compare = load<std::uint64_t>(static_cast<const std::byte*>(call.compare));
  return true;
}

}  // namespace

// A region is pinned when it is first needed, once for each adapter, and stays so until it closes.
const std::shared_ptr<Registration>& Session::pin_of(LocalRegion& region) {
  const auto [entry, fresh] = region.pins.try_emplace(remote_->domain());
  const Window& window = region.window;
  if (fresh && region.pinnable) {
    entry->second = remote_->register_memory({window.at(0), window.size}, (window.rights & may_read) != 0,
                                             (window.rights & may_write) != 0, true);
  }
  return entry->second;
}

bool Session::start_transfer(Operation& operation, Transfer& transfer) {
  if (const Span first = operation.cursor.run(); operation.cursor.left() > max_inline) {
    if (LocalRegion* const region = hub_.region_at(first.data())) transfer.local_registration = pin_of(*region);
  }
  transfer.id = operation.id;
  if (!remote_->start(transfer)) return false;
  operation.unlink();
  operation.stage = Stage::transferring;
  unanswered_.push_back(operation);
  unsettle(operation);
  return true;
}

// Atomics take effect in order, but the adapter and frames overtake each other. So one that changes ways waits until
// those before it have been answered.
bool Session::would_overtake(const Operation& operation, const AtomicCall& call) const {
  const auto view = views_.find(operation.access.key);
  if (view == views_.end() || !view->second.grant || view->second.grant->atomics == 0) return false;
  Transfer transfer{.remote = *view->second.grant, .extents = operation.extents()};
  const bool by_adapter = operation.access.unordered && describe_atomic(call, transfer);
  const auto last = std::find_if(unanswered_.rbegin(), unanswered_.rend(), [&](const Operation& each) {
    return each.kind == Kind::atomic && each.access.key == operation.access.key;
  });
  return last != unanswered_.rend() && (last->stage == Stage::transferring) != by_adapter;
}

// `call` is given for an atomic. The caller has seen to a free id.
bool Session::transfer_access(Operation& operation, const AtomicCall* call) {
  const auto view = views_.find(operation.access.key);
  if (view == views_.end() || !view->second.grant || operation.size == 0) return false;
  const bool put = operation.kind == Kind::put;
  Transfer transfer{.kind = put ? Transfer::Kind::write : Transfer::Kind::read,
                    .local = operation.cursor,
                    .remote = *view->second.grant,
                    .extents = operation.extents()};
  if (view->second.window.check(transfer.extents, put ? may_write : may_read) != no_error) return false;
  if (call != nullptr && !describe_atomic(*call, transfer)) return false;
  take_id(operation, 1);
  if (start_transfer(operation, transfer)) return true;
  free_id(operation.id);
  return false;
}

bool Session::transfer_message(Operation& operation, ConstSpan grant) {
  if (remote_ == nullptr || grant.size() != sizeof(AdapterKey)) return false;
  operation.more().extents = {{0, operation.cursor.left()}};
  Transfer transfer{.kind = Transfer::Kind::write,
                    .local = operation.cursor,
                    .remote = load<AdapterKey>(grant.data()),
                    .extents = operation.extents()};
  return start_transfer(operation, transfer);
}

void Session::on_transferred(std::uint32_t id, bool done) {
  Operation& operation = *slots_[id].operation;
  heard_ = heard_ || done;
  if (operation.kind == Kind::send) {
    if (!done) {
      start_stream(operation);
      return schedule();
    }
    control({.type = FrameType::written, .id = id, .value = operation.cursor.left()});
    return stream_ended(operation);
  }
  free_id(id);
  if (done) {
    ++counters_.direct_accesses;
    return access_ended(operation, no_error);
  }
  // It goes behind those that were lost before it and ahead of all that was posted since, but not between the frames
  // of another's list of extents.
  const auto later = std::ranges::find_if(
      queue_, [](const Operation& each) { return !each.repeated && (!each.extras || each.extras->extents_sent == 0); });
  operation.repeated = true;
  operation.access.unordered = false;
  operation.unlink();
  operation.stage = Stage::queued;
  queue_.insert(later, operation);
  direct_ = false;
  schedule();
}

// Asks for the payload of an announced message, which goes to `buffer`.
void Session::send_clear(const Arrival& message, const Cursor& buffer) {
  const FrameHeader header{.type = FrameType::clear, .id = message.id, .value = message.missing};
  const bool suits =
      remote_ != nullptr && buffer.left() >= remote_->worth_pinning() && buffer.run().size() == buffer.left();
  std::shared_ptr<Registration> pin = suits ? remote_->register_memory(buffer.run(), false, true, false) : nullptr;
  if (!pin) return control(header);
  control(header, bytes_of(pin->key()));
  landings_.emplace(message.id, std::move(pin));
}

}  // namespace weft
