// Implements Offload.
#include "protocol/rma/offload.hpp"

#include <algorithm>

#include "protocol/rma/rail_keys.hpp"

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

// Its address is that of offset 0, so that extents need no translation.
AdapterKey key_from_zero(AdapterKey key, std::uint64_t origin) {
  key.address -= origin;
  return key;
}

}  // namespace

bool Offload::start(Conversation& conversation, Operation& operation, Transfer& transfer, const RailKeys& keys,
                    std::uint64_t origin) try {
  transfer.first_buffer = operation.cursor.run();
  if (operation.cursor.left() > max_inline) {
    transfer.lease = local_.lease_at(conversation.mailbox().registry(), transfer.first_buffer);
  }
  Legs legs;
  for (const auto [rail, adapter] : paths_.adapters()) {
    const auto theirs = std::ranges::find(keys, rail, &RailKey::rail);
    if (theirs == keys.end()) continue;
    legs.push_back({rail, key_from_zero(theirs->key, origin)});
  }
  transfer.id = operation.id;
  if (legs.empty() || !paths_.start_transfer(transfer, legs)) return false;
  conversation.await(operation, Operation::Stage::offloaded);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

bool Offload::start_message(Conversation& conversation, Operation& operation, ConstSpan adapter_keys) {
  if (!paths_.offloads()) return false;
  const RailKeys keys = take_keys(paths_, adapter_keys);
  if (keys.empty() || !adapter_keys.empty()) return false;
  operation.more().extents = {{0, operation.cursor.left()}};
  Transfer transfer{.kind = Transfer::Kind::write, .local = operation.cursor, .extents = operation.extents()};
  return start(conversation, operation, transfer, keys, 0);
}

bool Offload::start_access(Conversation& conversation, Operation& operation, const RemoteRegion& region,
                           const AtomicCall* call) {
  if (region.adapter_keys.empty() || operation.size == 0) return false;
  const bool put = operation.kind == Operation::Kind::put;
  Transfer transfer{.kind = put ? Transfer::Kind::write : Transfer::Kind::read,
                    .local = operation.cursor,
                    .remote = key_from_zero(region.adapter_keys.front().key, region.origin),
                    .extents = operation.extents()};
  for (Extent extent : transfer.extents) {
    extent.offset -= region.origin;
    if (region.window.check({&extent, 1}, put ? may_write : may_read) != no_error) return false;
  }
  if (call != nullptr && !describe_atomic(*call, transfer)) return false;
  ids_.take(operation, 1);
  if (start(conversation, operation, transfer, region.adapter_keys, region.origin)) return true;
  ids_.free(operation.id);
  return false;
}

bool Offload::would_overtake(Conversation& conversation, const Operation& operation, const RemoteRegion& region,
                             const AtomicCall& call) {
  if (region.adapter_keys.empty() || region.adapter_keys.front().key.atomics == 0) return false;
  Transfer transfer{.remote = key_from_zero(region.adapter_keys.front().key, region.origin),
                    .extents = operation.extents()};
  const bool by_adapter = operation.access.may_offload && describe_atomic(call, transfer);
  const List<Operation>& unanswered = conversation.unanswered();
  const auto last = std::find_if(unanswered.rbegin(), unanswered.rend(), [&](const Operation& each) {
    return each.kind == Operation::Kind::atomic && each.access.key == operation.access.key;
  });
  return last != unanswered.rend() && (last->stage == Operation::Stage::offloaded) != by_adapter;
}

}  // namespace weft
