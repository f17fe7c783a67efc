// A session's output: control frames, the queue of operations, streams, and the ids that answers refer to.
#include "protocol/session.hpp"

namespace weft {
namespace {

// What streams may send in one turn, before input and other peers get theirs.
constexpr std::size_t stream_budget = 256 * 1024;
// What one stream may send before it goes behind the others. Large, since streams that share evenly all end late.
constexpr std::size_t stream_turn = 4 * 1024 * 1024;
// A shorter stream is copied into frames, and so merges with its neighbours as small messages do.
constexpr std::size_t least_bulk_stream = 24 * 1024;
// More answers than a peer within its windows can be owed: it asks without reading.
constexpr std::size_t backlog_limit = (access_window * max_frame) + (std::size_t{max_ids} * 64);

bool is_short(const Operation& stream) {
  return stream.kind != Operation::Kind::reply && stream.size < least_bulk_stream;
}

void write_frame(std::byte* to, const FrameHeader& header, ConstSpan body) {
  store(to, header);
  copy_bytes(to + sizeof header, body.data(), body.size());
}

}  // namespace

Operation& Session::make(Kind kind) {
  Operation& operation = hub_.make(kind);
  operation.peer = ref();
  operation.order = next_barrier();
  operation.whole = nullptr;
  return operation;
}

Operation* Session::refuse(Operation& operation, Errc error) {
  hub_.finish(operation, error);
  return &operation;
}

// The operation must be held, so that it is still there afterwards.
void Session::submit(Operation& operation) {
  if (direct_ && issue_now(operation)) return;
  if (state_ == State::open) ++counters_.stalls;
  enqueue(operation);
}

bool Session::issue_now(Operation& operation) {
  if (!issue(operation)) return false;
  if (operation.stage == Stage::streaming) {
    const bool merges = is_short(operation) && &operation == &streams_.front();
    pump_streams();
    if (!merges || !streams_.empty()) channel_->flush();
    if (!streams_.empty()) schedule();
  }
  return true;
}

void Session::enqueue(Operation& operation) {
  operation.stage = Stage::queued;
  queue_.push_back(operation);
  unsettle(operation);
  direct_ = false;
  wake_dialler();
}

// Ends a posting call. With `copy`, whatever has not left yet is copied, so the caller's buffers are free.
Operation* Session::hand_back(Operation& operation, bool copy) {
  if (copy && operation.stage != Stage::finished && operation.stage != Stage::awaiting) {
    const std::size_t size = operation.cursor.left();
    Extras& extras = operation.more();
    extras.copy.reset(new (std::nothrow) std::byte[size]);
    if (extras.copy) {
      operation.cursor.copy_out(extras.copy.get(), size);
      operation.cursor = Cursor(extras.copy.get(), size);
      extras.copy_size = size + sizeof operation + sizeof extras;
      hub_.copy_room_ -= static_cast<std::int64_t>(extras.copy_size);
    } else {
      cancel(operation, Errc::out_of_resources);
    }
  }
  if (operation.stage == Stage::finished) {
    if (operation.error != no_error) return &operation;
    hub_.operations_.destroy(&operation);
    return nullptr;
  }
  operation.held = !operation.reported;
  return operation.held ? &operation : nullptr;
}

void Session::conclude(Operation& operation, Errc error) {
  operation.unlink();
  settle(operation);
  hub_.finish(operation, error);
}

void Session::wake_dialler() {
  if (state_ != State::idle) return;
  state_ = State::dialling;
  hub_.sessions_.push_back(*this);
  hub_.dial(*this);
}

void Session::schedule() {
  if (state_ != State::open) return;
  if (!Hook<>::is_linked()) hub_.scheduled_.push_back(*this);
  if (!hub_.stepping_) hub_.reactor.nudge();
}

std::byte* Session::reserve(std::size_t size) {
  std::byte* const frame = channel_->reserve(size);
  if (frame == nullptr) {
    blocked_ = true;
    schedule();
  }
  return frame;
}

// All that one progress step has to say to a peer leaves together, at the end of pump().
void Session::commit(std::size_t size) {
  if (!hub_.stepping_) return channel_->commit(size, Push::first);
  channel_->commit(size, Push::flushed);
  schedule();
}

// Sends a frame that needs no credit and cannot be refused. Without `hurry` it may wait to travel with the next one.
void Session::control(const FrameHeader& header, ConstSpan body, bool hurry) {
  if (state_ != State::open) return;
  const std::size_t size = sizeof header + body.size();
  if (std::byte* const frame = backlog_.empty() ? reserve(size) : nullptr) {
    write_frame(frame, header, body);
    return hurry ? commit(size) : channel_->commit(size, Push::later);
  }
  const std::size_t at = backlog_.size();
  backlog_.resize(at + sizeof(std::uint32_t) + size);
  store(&backlog_[at], static_cast<std::uint32_t>(size));
  write_frame(&backlog_[at + sizeof(std::uint32_t)], header, body);
  direct_ = false;
}

void Session::answer(std::uint32_t id, Errc error, bool hurry) {
  control({.type = FrameType::done, .aux = static_cast<std::uint16_t>(error), .id = id}, {}, hurry);
}

std::size_t Session::pump() try {
  const bool was_blocked = std::exchange(blocked_, false);
  std::size_t work = drain_backlog();
  if (backlog_.size() - backlog_sent_ > backlog_limit) {
    broke("it asks for more answers than it reads");
    return 1;
  }
  while (backlog_.empty() && !queue_.empty() && issue(queue_.front())) ++work;
  work += pump_streams();
  // Room has come, so the peer is reading, though its answer to a ping may be far behind on a slow path.
  if (was_blocked && work != 0) heard_ = true;
  if (!barriers_.empty()) work += pass_barriers();
  update_direct();
  // One a turn, so that the waiters of different peers alternate.
  if (!waiters_.empty() && is_writable()) {
    conclude(waiters_.front(), no_error);
    ++work;
  }
  if (error_ != no_error) work += continue_leaving();
  if (state_ == State::open) channel_->flush();
  return work;
} catch (const std::bad_alloc&) {
  starve();
  return 1;
}

std::size_t Session::drain_backlog() {
  std::size_t sent = 0;
  for (; backlog_sent_ < backlog_.size(); ++sent) {
    const auto size = load<std::uint32_t>(&backlog_[backlog_sent_]);
    std::byte* const frame = reserve(size);
    if (frame == nullptr) break;
    std::memcpy(frame, &backlog_[backlog_sent_ + sizeof size], size);
    commit(size);
    backlog_sent_ += sizeof size + size;
  }
  if (backlog_sent_ > backlog_.size() / 2) {
    backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<std::ptrdiff_t>(std::exchange(backlog_sent_, 0)));
  }
  return sent;
}

// Starts an operation, or returns false if it must wait. Whatever it waits for schedules the session.
bool Session::issue(Operation& operation) {
  switch (operation.kind) {
    case Kind::send:
    case Kind::notice: return issue_message(operation);
    case Kind::fence: return false;  // it leaves the queue when its barrier passes
    default: return issue_access(operation);
  }
}

void Session::start_stream(Operation& operation) {
  operation.unlink();
  operation.stage = Stage::streaming;
  streams_.push_back(operation);
  if (operation.kind != Kind::reply) unsettle(operation);
}

std::size_t Session::pump_streams() {
  std::size_t fragments = 0;
  for (std::size_t total = 0; !streams_.empty() && total < stream_budget; ++fragments) {
    Operation& operation = streams_.front();
    const std::size_t moved = write_fragment(operation);
    if (moved == 0) break;
    total += moved;
    stream_turn_ += moved;
    if (operation.cursor.left() == 0) {
      stream_turn_ = 0;
      stream_ended(operation);
    } else if (stream_turn_ >= stream_turn && !channel_->owes_bulk()) {
      stream_turn_ = 0;
      operation.unlink();
      streams_.push_back(operation);
    }
  }
  return fragments;
}

// Returns how many bytes the channel took.
std::size_t Session::write_fragment(Operation& operation) {
  Cursor& source = operation.cursor;
  const StreamId stream = operation.id | (operation.kind == Kind::reply ? reply_stream : 0);
  const std::size_t before = source.left();
  const BulkResult result = is_short(operation) ? BulkResult::use_frames : channel_->write_bulk(stream, source);
  if (result == BulkResult::blocked) blocked_ = true;
  if (result != BulkResult::use_frames) return before - source.left();

  const std::size_t size = std::min(before, max_inline);
  std::byte* const frame = reserve(sizeof(FrameHeader) + size);
  if (frame == nullptr) return 0;
  store(frame, FrameHeader{.type = FrameType::data, .id = stream});
  source.copy_out(frame + sizeof(FrameHeader), size);
  const bool ends_a_post = source.left() == 0 && is_short(operation) && !hub_.stepping_;
  channel_->commit(sizeof(FrameHeader) + size, ends_a_post ? Push::first : Push::flushed);
  return size;
}

void Session::stream_ended(Operation& operation) {
  if (operation.kind == Kind::reply) return end_reply(operation, no_error);
  if (operation.kind == Kind::put) return await_answer(operation);
  ++streams_written_;
  if ((operation.flags & message_flag::ack) != 0) return await_answer(operation);
  free_id(operation.id);
  conclude(operation, no_error);
}

// After this the stream's buffers are not needed.
void Session::stop_stream(Operation& operation) {
  if (state_ != State::open || &operation != &streams_.front() || !channel_->owes_bulk()) return;
  channel_->settle_bulk(operation.cursor);
  schedule();
}

void Session::await_answer(Operation& operation) {
  operation.unlink();
  operation.stage = Stage::awaiting;
  unanswered_.push_back(operation);
  // A message may wait for its receive for ever, so barriers confirm it with a ping instead.
  if (operation.kind == Kind::send || operation.kind == Kind::notice) return settle(operation);
  unsettle(operation);
}

bool Session::has_free_id() {
  if (!free_ids_.empty() || slots_.size() < max_ids) return true;
  if (!std::exchange(warned_of_ids_, true)) {
    hub_.log.warn("{} has left {} messages unmatched; sending to it waits until it receives some", profile.name,
                  max_ids);
  }
  return false;
}

std::uint32_t Session::take_id(Operation& operation, std::uint32_t weight) {
  if (free_ids_.empty()) {
    operation.id = static_cast<std::uint32_t>(slots_.size());
    slots_.emplace_back();
  } else {
    operation.id = free_ids_.back();
    free_ids_.pop_back();
  }
  slots_[operation.id] = {&operation, weight, true};
  access_load_ += weight;
  return operation.id;
}

void Session::free_id(std::uint32_t id) {
  access_load_ -= std::exchange(slots_[id], {}).weight;
  free_ids_.push_back(id);
  if (!direct_ || !waiters_.empty()) schedule();
}

}  // namespace weft
