// Implements rc::Connection.
#include "link/rc/connection.hpp"

#include <endian.h>
#include <sys/socket.h>

#include "link/best_effort.hpp"

namespace weft::rc {
namespace {

// How long closing waits for the last sends, and then again for IBV_EVENT_QP_LAST_WQE_REACHED, which not every driver
// raises.
constexpr Duration close_timeout = 1s;

}  // namespace

Connection::Connection(Adapter& owner)
    : adapter(owner),
      own_receives_(owner.srq() == nullptr ? std::optional<OwnReceives>(std::in_place, owner) : std::nullopt),
      qp_(owner, *this, QueuePair::Role::frames),
      timer_(owner.context.reactor, [this] { adapter.schedule(*this); }) {}

Connection::~Connection() {
  stage_ = Stage::finished;
  while (!received_.empty()) release(received_.front());
}

// Whether neither Sink::on_closed() nor close() has been called.
bool Connection::is_open() const {
  return stage_ == Stage::offered || stage_ == Stage::connected || stage_ == Stage::started;
}

// Whether the channel has called close().
bool Connection::released() const {
  return stage_ == Stage::closing || stage_ == Stage::draining || stage_ == Stage::finished;
}

void Connection::connect(const QpParams& params, QpAddress peer, std::uint32_t peer_window) {
  adapter.add_peer();
  stage_ = Stage::connected;
  if (own_receives_) rdma::check("ibv_post_recv", own_receives_->post_all(qp_.verbs()));
  qp_.connect(params, 0, peer);
  credits_ = peer_window;
  transfers_.emplace(*this, params);
}

bool Connection::probe() {
  if (end_reason_) weft::fail(Errc::unreachable, "{}", *end_reason_);
  if (!probed_) probed_ = send_empty(IBV_SEND_SIGNALED);
  return probed_ && qp_.idle();
}

bool Connection::has_heard() {
  adapter.drain_receives();
  return heard_;
}

void Connection::start(Sink& sink, Fd control) {
  adapter.keep_open();
  control_ = std::move(control);
  adapter.probes.enable(control_.get());
  control_watch_.emplace(adapter.context.reactor, control_.get(), EPOLLIN,
                         [this](std::uint32_t) { check_control_socket(); });
  sink_ = &sink;
  stage_ = Stage::started;
  adapter.schedule(*this);
}

// ---- Sending

std::byte* Connection::reserve(std::size_t size) {
  if (open_ != nullptr && open_->used + sizeof(Prefix) + size > segment_size) finish_segment();
  if (open_ == nullptr && !open_segment()) return nullptr;
  return open_->data + open_->used + sizeof(Prefix);
}

bool Connection::open_segment() {
  if (credits_ != 0 && !end_reason_ && qp_.reserve_slot()) {
    open_ = adapter.send_pool.take();
    if (open_ != nullptr) {
      --credits_;
      adapter.schedule(*this);  // if nothing is committed, progress() must give these back
      return true;
    }
    qp_.release_slot();
  }
  qp_.post();  // only posted requests can complete and make room
  return false;
}

void Connection::append(Prefix prefix) {
  store(open_->data + open_->used, prefix);
  open_->used += static_cast<std::uint32_t>(sizeof prefix + round_up(prefix.size, 8));
}

void Connection::commit(std::size_t size, Push push) {
  append({static_cast<std::uint32_t>(size), 0});
  if ((push == Push::first || push == Push::blocking) && adapter.first_since_poll(pushed_in_poll_)) {
    flush();
  } else if (push != Push::flushed) {
    adapter.context.reactor.sleep().output_held();
  }
}

bool Connection::send_transfers_record(ConstSpan record) {
  std::byte* const room = reserve(record.size());
  if (room == nullptr) return false;
  std::ranges::copy(record, room);
  append({static_cast<std::uint32_t>(record.size()), 1});
  flush();
  return true;
}

// Queues the open segment for sending. If it is empty, gives back its buffer, send slot and credit.
void Connection::finish_segment() {
  Segment& segment = *std::exchange(open_, nullptr);
  if (segment.used != 0) {
    return send(segment.piece(segment.used), qp_.fits_inline(segment.used) ? IBV_SEND_INLINE : 0, &segment);
  }
  adapter.send_pool.give(segment);
  qp_.release_slot();
  ++credits_;
}

void Connection::send(ibv_sge piece, unsigned flags, Segment* segment) {
  credits_held_ -= credits_to_return_;
  qp_.add(
      {.opcode = IBV_WR_SEND_WITH_IMM, .send_flags = flags, .imm_data = htobe32(std::exchange(credits_to_return_, 0))},
      piece, {.segment = segment});
}

// An empty send needs no credit, because the receiver frees its buffer at once.
bool Connection::send_empty(unsigned flags) {
  if (!qp_.reserve_slot()) return false;
  send({}, flags, nullptr);
  qp_.post();
  return true;
}

void Connection::flush() {
  if (open_ != nullptr) finish_segment();
  qp_.post();
}

// Only frames count. Transfers have their own queue pairs, so a ping does not wait behind them.
Headway Connection::headway() const {
  Headway headway = qp_.headway();
  if (open_ != nullptr && open_->used != 0) ++headway.written;
  headway.received = bytes_received_;
  return headway;
}

void Connection::progress_soon() {
  adapter.schedule(*this);
  adapter.context.reactor.sleep().output_held();
}

void Connection::on_room() {
  if (stage_ == Stage::closing) adapter.schedule(*this);
}

// ---- Receiving

bool Connection::on_received(Segment& segment, const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    on_error(completion.status, ibv_wc_status_str(completion.status));
    return false;
  }
  heard_ = true;
  if (!keep(segment, completion)) recycle(segment);
  return true;
}

bool Connection::keep(Segment& segment, const ibv_wc& completion) {
  if (!is_open()) return false;
  if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) credits_ += be32toh(completion.imm_data);
  if (completion.byte_len == 0) return false;
  if (credits_held_ == adapter.window()) {
    fail("the peer sent without credit");
    return false;
  }
  ++credits_held_;
  bytes_received_ += completion.byte_len;
  segment.used = completion.byte_len;
  received_.push_back(segment);
  adapter.schedule(*this);
  return true;
}

void Connection::recycle(Segment& segment) {
  if (!own_receives_) return adapter.receive_pool.give(segment);
  if (stage_ == Stage::draining || stage_ == Stage::finished) return;
  if (const int error = OwnReceives::post(qp_.verbs(), segment)) fail(failure_text("ibv_post_recv", error));
}

void Connection::release(Segment& segment) {
  segment.unlink();
  recycle(segment);
  ++credits_to_return_;
}

std::size_t Connection::deliver() {
  std::size_t frames = 0;
  for (bool more = true; more && !received_.empty(); ++frames) {
    Segment& segment = received_.front();
    const std::size_t left = segment.used - segment.read;
    const auto prefix = left > sizeof(Prefix) ? load<Prefix>(segment.data + segment.read) : Prefix{};
    const std::size_t length = sizeof prefix + round_up(prefix.size, 8);
    if (prefix.size == 0 || prefix.size > max_frame || length > left) {
      ++adapter.context.drops;
      fail("the peer sent a malformed segment");
      while (!received_.empty()) release(received_.front());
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

std::size_t Connection::progress() try {
  if (released()) progress_close();
  if (stage_ != Stage::started) return 0;
  // What arrived before the end may still be in the completion queue.
  const bool ending = end_reason_.has_value();
  if (ending) adapter.drain_receives();
  std::size_t work = deliver() + transfers_->progress(*sink_);
  flush();
  if (ending && received_.empty()) {
    report_end();
    return work + 1;
  }
  const bool credit_due = credits_to_return_ >= (adapter.window() + 1) / 2;
  if ((credit_due && !send_empty(0)) || !received_.empty() || transfers_->waits_for_room()) adapter.schedule(*this);
  return work + (end_reason_ ? 1 : 0);
} catch (const std::bad_alloc&) {
  // A frame may have been half handled, so nothing more is delivered.
  end("out of memory");
  if (stage_ == Stage::started) report_end();
  return 1;
}

// ---- Ending

void Connection::report_end() {
  stage_ = Stage::ended;
  transfers_->close();
  sink_->on_closed(*end_reason_);
}

// The peer never writes to the control socket. Its end of file shows that the peer has closed or died.
void Connection::check_control_socket() {
  char byte = 0;
  const ssize_t count = recv(control_.get(), &byte, 1, MSG_DONTWAIT);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count > 0) {
    fail("the peer wrote to its control socket");
  } else if (count == 0) {
    end("its process ended, or it closed the connection");
  } else if (TcpProbes::gave_up(errno)) {
    end(TcpProbes::unanswered);
  } else {
    end(failure_text("its control socket broke", errno));
  }
  control_watch_.reset();
}

void Connection::on_error(ibv_wc_status status, std::string_view why) {
  const bool silent = status == IBV_WC_RETRY_EXC_ERR;
  fail(silent ? try_format("its adapter does not answer ({})", why) : try_format("the queue pair failed: {}", why));
}

void Connection::on_last_wqe() {
  last_wqe_reached_ = true;
  adapter.schedule(*this);
}

void Connection::fail(std::string_view why) {
  if (!end_reason_ && is_open()) adapter.report_failure(why);
  end(why);
}

// `why` is empty if there was no memory for it.
void Connection::end(std::string_view why) {
  if (!end_reason_) {
    end_reason_ = "out of memory";  // fits the small-string buffer, so it allocates nothing
    if (!why.empty()) best_effort([&] { end_reason_->assign(why); });
  }
  progress_soon();
}

void Connection::close() {
  if (stage_ == Stage::offered) {
    delete this;  // it has never taken a receive
    return;
  }
  if (transfers_) transfers_->close();
  flush();
  while (!received_.empty()) release(received_.front());
  // Only a started connection can have frames to wait for.
  deadline_ = stage_ == Stage::started ? after(close_timeout) : Time();
  stage_ = Stage::closing;
  timer_.set(deadline_);
  progress_close();
  progress_soon();
}

bool Connection::progress_if_closing() {
  if (stage_ != Stage::closing) return false;
  check_control_socket();
  progress_close();
  return true;
}

void Connection::progress_close() {
  const bool expired = Clock::now() >= deadline_;
  if (stage_ == Stage::closing) {
    if (!qp_.idle() && !end_reason_ && !expired) {
      if (!qp_.signalled() && !send_empty(IBV_SEND_SIGNALED)) adapter.schedule(*this);
      return;
    }
    control_watch_.reset();
    adapter.probes.release(control_.get());
    control_ = {};
    qp_.move_to_error();
    adapter.remove_peer();
    stage_ = Stage::draining;
    deadline_ = after(close_timeout);
    timer_.set(deadline_);
    if (own_receives_) on_last_wqe();  // only a shared receive queue has that event
  } else if (last_wqe_reached_ || expired) {
    adapter.drain_receives();
    stage_ = Stage::finished;
  }
}

}  // namespace weft::rc
