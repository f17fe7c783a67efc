// Puts, gets and atomics, at their initiator: through a mapping where there is one, else by frames.
#include "protocol/session.hpp"
#include "protocol/streaming_copy.hpp"

namespace weft {
namespace {

// The call that an atomic operation stands for. Its cursor is where the former values go.
AtomicCall call_of(const Operation& operation) {
  AtomicCall call{.opcode = operation.access.opcode, .type = operation.access.type};
  call.count = static_cast<std::uint32_t>(operation.size / call.word_size());
  const bool apart = operation.extras && !operation.extras->bytes.empty();
  const std::byte* const operands = apart ? operation.extras->bytes.data() : operation.access.words.data();
  call.operand = operands;
  call.compare = operands + call.operand_size();
  call.before = operation.cursor.run().data();
  return call;
}

// Whether the extents are as long in all as the local buffers.
bool adds_up(std::span<const Extent> extents, std::uint64_t size) {
  for (const Extent& extent : extents) {
    if (__builtin_sub_overflow(size, extent.size, &size)) return false;
  }
  return size == 0;
}

// Moves the next bytes of `local` to or from `remote`.
void stream_extent(bool put, Cursor& local, Span remote) {
  while (!remote.empty()) {
    const Span run = local.run().first(std::min(local.run().size(), remote.size()));
    streaming_copy(put ? remote.data() : run.data(), put ? run.data() : remote.data(), run.size());
    local.advance(run.size());
    remote = remote.subspan(run.size());
  }
}

}  // namespace

// The operation has finished, with an error, if it cannot be posted.
Operation& Session::make_access(Kind kind, const Target& target, Pieces local) {
  Operation& operation = make(kind);
  operation.set_buffers(local);
  operation.size = operation.cursor.left();
  operation.access = {.key = target.key, .mappable = target.mappable, .unordered = target.unordered};
  if (error_ != no_error) return *refuse(operation, error_);
  if (target.extents.size() > max_extents || operation.size > max_message) return *refuse(operation, Errc::too_large);
  if (!adds_up(target.extents, operation.size)) return *refuse(operation, Errc::invalid_argument);
  if (target.extents.size() == 1) operation.access.extent = target.extents[0];
  if (target.extents.size() > 1) operation.more().extents.assign(target.extents.begin(), target.extents.end());
  if (target.notice != nullptr) operation.more().notice = *target.notice;
  return operation;
}

Operation* Session::put(const Target& target, Pieces source, PutMode mode) {
  Operation& operation = make_access(Kind::put, target, source);
  if (operation.stage == Stage::finished) return &operation;
  const bool copy = mode == PutMode::copy || mode == PutMode::copy_delivered;
  const bool early = mode == PutMode::copy || mode == PutMode::buffer_free;
  if (copy && std::cmp_greater(operation.size, hub_.copy_room_)) return refuse(operation, Errc::out_of_resources);
  if (early && target.notice == nullptr) operation.flags = access_flag::no_hurry;
  ++counters_.puts;
  counters_.bytes_put += operation.size;
  submit(operation);
  operation.reported = early && (copy || operation.stage == Stage::awaiting);
  return hand_back(operation, copy);
}

Operation* Session::get(const Target& target, Pieces destination) {
  Operation& operation = make_access(Kind::get, target, destination);
  if (operation.stage == Stage::finished) return &operation;
  ++counters_.gets;
  counters_.bytes_got += operation.size;
  submit(operation);
  return hand_back(operation, false);
}

Operation* Session::atomic(std::uint64_t key, bool mappable, std::uint64_t offset, const AtomicCall& call,
                           bool unordered) {
  Operation& operation = make(Kind::atomic);
  if (error_ != no_error) return refuse(operation, error_);
  if (!call.valid()) return refuse(operation, Errc::invalid_argument);
  if (call.size() > max_atomic_bytes) return refuse(operation, Errc::too_large);
  operation.size = call.size();
  operation.access = {key, {offset, call.size()}, mappable, unordered, call.opcode, call.type};
  if (call.before != nullptr) operation.cursor = Cursor(call.before, call.size());
  std::byte* operands = operation.access.words.data();
  if (const std::size_t both = call.operand_size() + call.compare_size(); both > operation.access.words.size()) {
    operation.more().bytes.resize(both);
    operands = operation.extras->bytes.data();
  }
  copy_bytes(operands, static_cast<const std::byte*>(call.operand), call.operand_size());
  copy_bytes(operands + call.operand_size(), static_cast<const std::byte*>(call.compare), call.compare_size());
  ++counters_.atomics;
  submit(operation);
  return hand_back(operation, false);
}

bool Session::issue_access(Operation& operation) {
  const std::uint64_t key = operation.access.key;
  const bool by_adapter = operation.access.unordered && remote_ != nullptr;
  if (by_adapter || (operation.access.mappable && channel_->can_share_files())) {
    if (const Window* const window = mapped(key)) {
      access_directly(operation, *window);
      return true;
    }
    // The first access waits for the mapping, so that later ones, which use it, cannot overtake it.
    if (!views_.contains(key)) {
      if (!asked_to_map_) control({.type = FrameType::map, .value = asked_to_map_.emplace(key)});
      return false;
    }
  }
  if (access_load_ + access_weight(operation.extents().size()) > access_window || !has_free_id()) return false;
  if (remote_ != nullptr && operation.kind == Kind::atomic && would_overtake(operation, call_of(operation)))
    return false;
  if (by_adapter) {
    const AtomicCall call = operation.kind == Kind::atomic ? call_of(operation) : AtomicCall{};
    if (transfer_access(operation, operation.kind == Kind::atomic ? &call : nullptr)) return true;
  }
  return operation.kind == Kind::atomic ? issue_atomic(operation) : issue_transfer(operation);
}

void Session::access_directly(Operation& operation, const Window& window) {
  ++counters_.direct_accesses;
  if (operation.kind == Kind::atomic) {
    return access_ended(operation, window.apply(call_of(operation), operation.access.extent.offset));
  }
  const bool put = operation.kind == Kind::put;
  const Errc error = window.check(operation.extents(), put ? may_write : may_read);
  for (const Extent& extent : error == no_error ? operation.extents() : std::span<const Extent>()) {
    if (operation.size >= streaming_threshold && extent.size < streaming_threshold) {
      stream_extent(put, operation.cursor, {window.at(extent.offset), extent.size});
    } else if (put) {
      operation.cursor.copy_out(window.at(extent.offset), extent.size);
    } else {
      operation.cursor.copy_in(window.at(extent.offset), extent.size);
    }
  }
  if (operation.size >= streaming_threshold) end_streaming();
  access_ended(operation, error);
}

bool Session::issue_transfer(Operation& operation) {
  const std::span<const Extent> all = operation.extents();
  std::size_t none_sent = 0;
  std::size_t& sent = operation.extras ? operation.extras->extents_sent : none_sent;
  while (true) {
    const ConstSpan list = std::as_bytes(all.subspan(sent, std::min(all.size() - sent, extents_per_frame)));
    const std::size_t count = list.size() / sizeof(Extent);
    const bool last = sent + count == all.size();
    const bool put = operation.kind == Kind::put;
    const bool whole = last && put && list.size() + operation.size <= max_inline + sizeof(Extent);
    const std::size_t frame_size = sizeof(FrameHeader) + list.size() + (whole ? operation.size : 0);
    std::byte* const frame = reserve(frame_size);
    if (frame == nullptr) return false;

    FrameHeader header{.type = FrameType::extents, .aux = static_cast<std::uint16_t>(count)};
    if (last) {
      header = {put ? FrameType::put : FrameType::get, operation.flags, header.aux,
                take_id(operation, access_weight(all.size())), operation.access.key};
    }
    if (sent != 0) header.flags |= access_flag::continued;
    if (whole) header.flags |= access_flag::whole;
    store(frame, header);
    copy_bytes(frame + sizeof header, list.data(), list.size());
    if (whole) operation.cursor.copy_out(frame + sizeof header + list.size(), operation.size);
    sent += count;
    if (last && put && !whole) {
      channel_->commit(frame_size, Push::flushed);  // it leaves with the first fragment
      start_stream(operation);
      return true;
    }
    commit(frame_size);
    if (last) {
      await_answer(operation);
      return true;
    }
  }
}

bool Session::issue_atomic(Operation& operation) {
  const AtomicCall call = call_of(operation);
  const std::size_t operands = call.operand_size() + call.compare_size();
  const std::size_t frame_size = sizeof(FrameHeader) + sizeof(Extent) + operands;
  std::byte* const frame = reserve(frame_size);
  if (frame == nullptr) return false;
  store(frame, FrameHeader{.type = FrameType::atomic,
                           .flags = call.before != nullptr ? access_flag::fetch : std::uint8_t{0},
                           .aux = static_cast<std::uint16_t>(static_cast<int>(call.opcode) |
                                                             (static_cast<int>(call.type) << 8)),
                           .id = take_id(operation, 1),
                           .value = operation.access.key});
  store(frame + sizeof(FrameHeader), operation.access.extent);
  copy_bytes(frame + sizeof(FrameHeader) + sizeof(Extent), static_cast<const std::byte*>(call.operand), operands);
  commit(frame_size);
  await_answer(operation);
  return true;
}

// Finishes an operation whose outcome is known, after sending its notice if it has one.
void Session::access_ended(Operation& operation, Errc error) {
  if (error == no_error && operation.extras && operation.extras->notice) {
    const Notice& text = *operation.extras->notice;
    Operation& notice = make_message(Kind::notice, {text.space, text.tag, {.data = text.data}}, {});
    notice.order = operation.order;
    notice.held = false;
    notice.reported = true;
    if (!direct_ || !issue(notice)) {
      // It belongs to its access, so it goes ahead of all that was posted since, and of any fence.
      const auto later = std::ranges::find_if(queue_, [](const Operation& each) { return each.kind != Kind::notice; });
      notice.stage = Stage::queued;
      queue_.insert(later, notice);
      unsettle(notice);
      direct_ = false;
      schedule();
    }
  }
  conclude(operation, error);
}

const Window* Session::find_view(std::uint64_t key) {
  const auto found = views_.find(key);
  if (found == views_.end()) return nullptr;
  const RemoteRegion& view = found->second;
  if (view.mapping.size() == 0 || revoked(view.mapping).load(std::memory_order_relaxed)) return nullptr;
  last_view_ = &view;
  last_view_key_ = key;
  return &view.window;
}

bool Session::on_mapped(const FrameHeader& header, ConstSpan body) {
  if (std::exchange(asked_to_map_, {}) != header.value || body.size() < sizeof(std::uint64_t)) {
    return broke("an unasked mapping");
  }
  schedule();
  const auto error = static_cast<Errc>(header.aux);
  if (error == Errc::access_denied) {
    // Nothing is kept for a wrong key. The access goes by frames, and gets its refusal that way.
    Operation* const first = queue_.empty() ? nullptr : &queue_.front();
    if (first != nullptr && first->kind >= Kind::put && first->kind <= Kind::atomic &&
        first->access.key == header.value) {
      first->access.mappable = first->access.unordered = false;
    }
    return true;
  }
  RemoteRegion view;
  try {
    const auto size = load<std::uint64_t>(body.data());
    if (size > max_message) return broke("a region of an impossible size");
    if (body.size() == sizeof size + sizeof(AdapterKey)) {
      view.window = {0, size, header.flags};
      view.grant = load<AdapterKey>(body.data() + sizeof size);
    } else if (const Fd file = error == no_error ? channel_->take_file() : Fd()) {
      view.mapping = Mapping(file.get(), region_preamble + size, (header.flags & may_write) != 0);
      view.window = {reinterpret_cast<std::uintptr_t>(view.mapping.data() + region_preamble), size, header.flags};
    }
  } catch (const Error& failure) {
    hub_.log.info("{}: one of its regions is reached by frames: {}", profile.name, weft::cause(failure));
  }
  last_view_ = nullptr;
  views_.insert_or_assign(header.value, std::move(view));
  return true;
}

void Session::forget_view(std::uint64_t key) {
  last_view_ = nullptr;
  views_.erase(key);
}

}  // namespace weft
