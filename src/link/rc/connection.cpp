#include "link/rc/connection.hpp"

#include <endian.h>
#include <sys/socket.h>

namespace weft::rc {
namespace {

// For the last sends, and again for the event that not every driver raises.
constexpr Duration parting_limit = 1s;

}  // namespace

Connection::Connection(Adapter& owner)
    : adapter(owner),
      lane_(owner, *this, Lane::Role::frames),
      timer_(owner.context.reactor, [this] { adapter.schedule(*this); }) {}

Connection::~Connection() {
  while (!inbox_.empty()) release(inbox_.front());
}

// Whether neither end is known to have finished with the connection.
bool Connection::is_open() const {
  return stage_ == Stage::offered || stage_ == Stage::connected || stage_ == Stage::started;
}

// Whether the channel has called close().
bool Connection::released() const {
  return stage_ == Stage::parting || stage_ == Stage::draining || stage_ == Stage::finished;
}

void Connection::connect(const Terms& terms, LaneName peer, std::uint32_t peer_window) {
  adapter.join();
  stage_ = Stage::connected;
  lane_.connect(terms, 0, peer);
  credits_ = peer_window;
  transfers_.emplace(*this, terms);
}

bool Connection::probe() {
  if (ending_) weft::fail(Errc::unreachable, "{}", *ending_);
  if (!probed_) probed_ = send_empty(IBV_SEND_SIGNALED);
  return probed_ && lane_.idle();
}

void Connection::start(Sink& sink, Fd control) {
  lifeline_ = std::move(control);
  lifeline_watch_.emplace(adapter.context.reactor, lifeline_.get(), EPOLLIN,
                          [this](std::uint32_t) { check_lifeline(); });
  sink_ = &sink;
  stage_ = Stage::started;
  adapter.schedule(*this);
}

// ---- Sending

std::byte* Connection::reserve(std::size_t size) {
  if (open_ != nullptr && open_->used + sizeof(Prefix) + size > segment_size) seal();
  if (open_ == nullptr && !open_segment()) return nullptr;
  return open_->data + open_->used + sizeof(Prefix);
}

bool Connection::open_segment() {
  if (credits_ != 0 && !ending_ && lane_.claim()) {
    open_ = adapter.send_pool.take();
    if (open_ != nullptr) {
      --credits_;
      adapter.schedule(*this);  // even if the reservation lapses, serve() must give these back
      return true;
    }
    lane_.unclaim();
  }
  lane_.post();  // room comes only from what has left
  return false;
}

void Connection::append(Prefix prefix) {
  store(open_->data + open_->used, prefix);
  open_->used += static_cast<std::uint32_t>(sizeof prefix + round_up(prefix.size, 8));
}

void Connection::commit(std::size_t size, Push push) {
  append({static_cast<std::uint32_t>(size), 0});
  if (push == Push::first && adapter.first_since_poll(pushed_at_)) {
    flush();
  } else if (push != Push::flushed) {
    adapter.context.reactor.left_tail();
  }
}

bool Connection::tell_transfers(ConstSpan record) {
  std::byte* const room = reserve(record.size());
  if (room == nullptr) return false;
  std::ranges::copy(record, room);
  append({static_cast<std::uint32_t>(record.size()), 1});
  flush();
  return true;
}

void Connection::seal() {
  Segment& segment = *std::exchange(open_, nullptr);
  if (segment.used != 0) {
    return send(segment.piece(segment.used), lane_.fits_inline(segment.used) ? IBV_SEND_INLINE : 0, &segment);
  }
  adapter.send_pool.give(segment);
  lane_.unclaim();
  ++credits_;
}

void Connection::send(ibv_sge piece, unsigned flags, Segment* segment) {
  unreturned_ -= owed_;
  lane_.add({.opcode = IBV_WR_SEND_WITH_IMM, .send_flags = flags, .imm_data = htobe32(std::exchange(owed_, 0))}, piece,
            {.segment = segment});
}

// It needs no credit, since the receiver never keeps it.
bool Connection::send_empty(unsigned flags) {
  if (!lane_.claim()) return false;
  send({}, flags, nullptr);
  lane_.post();
  return true;
}

void Connection::flush() {
  if (open_ != nullptr) seal();
  lane_.post();
}

void Connection::serve_later() {
  adapter.schedule(*this);
  adapter.context.reactor.left_tail();
}

void Connection::on_room() {
  if (stage_ == Stage::parting) adapter.schedule(*this);
}

// ---- Receiving

bool Connection::on_received(Segment& segment, const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    on_broken(completion.status, ibv_wc_status_str(completion.status));
    return false;
  }
  if (!is_open()) return false;
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) credits_ += be32toh(completion.imm_data);
  if (completion.byte_len == 0) return false;
  if (unreturned_ == adapter.tuning.window) {
    fail("the peer sent without credit");
    return false;
  }
  ++unreturned_;
  segment.used = completion.byte_len;
  inbox_.push_back(segment);
  adapter.schedule(*this);
  return true;
}

void Connection::release(Segment& segment) {
  segment.unlink();
  adapter.receive_pool.give(segment);
  ++owed_;
}

std::size_t Connection::deliver() {
  std::size_t frames = 0;
  for (bool more = true; more && !inbox_.empty(); ++frames) {
    Segment& segment = inbox_.front();
    const std::size_t left = segment.used - segment.read;
    const auto prefix = left > sizeof(Prefix) ? load<Prefix>(segment.data + segment.read) : Prefix{};
    const std::size_t length = sizeof prefix + round_up(prefix.size, 8);
    if (prefix.size == 0 || prefix.size > max_frame || length > left) {
      ++adapter.context.drops;
      fail("the peer sent a malformed segment");
      while (!inbox_.empty()) release(inbox_.front());
      break;
    }
    const ConstSpan frame(segment.data + segment.read + sizeof prefix, prefix.size);
    if (prefix.for_transfers != 0) {
      transfers_->on_record(frame);
    } else {
      more = sink_->on_frame(frame);
    }
    segment.read += static_cast<std::uint32_t>(length);
    if (segment.read == segment.used) release(segment);
  }
  return frames;
}

std::size_t Connection::serve() try {
  if (released()) advance_parting();
  if (stage_ != Stage::started) return 0;
  // What arrived before the end may still be in the completion queue.
  const bool ended = ending_.has_value();
  if (ended) adapter.drain_receives();
  std::size_t work = deliver() + transfers_->serve(*sink_);
  flush();
  if (ended && inbox_.empty()) {
    stage_ = Stage::closed;
    transfers_->close();
    sink_->on_closed(*ending_);
    return work + 1;
  }
  const bool credit_due = owed_ >= (adapter.tuning.window + 1) / 2;
  if ((credit_due && !send_empty(0)) || !inbox_.empty() || transfers_->waits_for_room()) adapter.schedule(*this);
  return work + (ending_ ? 1 : 0);
} catch (const std::bad_alloc&) {
  transfers_->close();
  end("out of memory");  // short enough to need none
  return 1;
}

// ---- Ending

void Connection::check_lifeline() {
  char byte = 0;
  const ssize_t count = recv(lifeline_.get(), &byte, 1, MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count > 0) {
    fail("the peer wrote to its control");
  } else {
    end(count == 0 ? "its process ended, or it closed the connection" : errno_text(errno));
  }
  lifeline_watch_.reset();
}

void Connection::on_broken(ibv_wc_status status, std::string_view why) {
  const bool silent = status == IBV_WC_RETRY_EXC_ERR;
  fail(silent ? fmt::format("its adapter does not answer ({})", why) : fmt::format("the queue pair failed: {}", why));
}

void Connection::on_last_receive() {
  last_receive_ = true;
  adapter.schedule(*this);
}

void Connection::fail(const std::string& why) {
  if (!ending_ && is_open()) adapter.report_failure(why);
  end(why);
}

void Connection::end(const std::string& why) {
  if (!ending_) ending_ = why;
  serve_later();
}

void Connection::part() {
  if (stage_ == Stage::offered) {
    delete this;  // it has never taken a receive
    return;
  }
  if (transfers_) transfers_->close();
  flush();
  while (!inbox_.empty()) release(inbox_.front());
  // Only a peer that has been told of frames can miss them.
  give_up_ = stage_ == Stage::started ? after(parting_limit) : Time();
  stage_ = Stage::parting;
  timer_.set(give_up_);
  advance_parting();
  serve_later();
}

bool Connection::advance_if_parting() {
  if (stage_ != Stage::parting) return false;
  check_lifeline();
  advance_parting();
  return true;
}

void Connection::advance_parting() {
  const bool late = Clock::now() >= give_up_;
  if (stage_ == Stage::parting) {
    if (!lane_.idle() && !ending_ && !late) {
      if (!lane_.signalled() && !send_empty(IBV_SEND_SIGNALED)) adapter.schedule(*this);
      return;
    }
    lifeline_watch_.reset();
    lifeline_ = {};
    lane_.halt();
    adapter.leave();
    stage_ = Stage::draining;
    give_up_ = after(parting_limit);
    timer_.set(give_up_);
  } else if (last_receive_ || late) {
    adapter.drain_receives();
    stage_ = Stage::finished;
  }
}

}  // namespace weft::rc
