// Flush, fence and parting.
//
// An operation is unsettled while it is queued or streaming, and an access also until it is answered. Each barrier
// counts the unsettled operations between the one before it and itself. Messages are mostly not answered, so a ping
// confirms them: the channel is ordered, and the peer answers at once. A message that waits for its receive is
// settled; if the peer asks for it before the pong, it is unsettled again.
#include "protocol/session.hpp"

namespace weft {
namespace {

// How long a worker that is being destroyed waits for a goodbye, once the peer has confirmed all that it was sent.
constexpr Duration goodbye_wait = 1s;

}  // namespace

std::size_t& Session::unsettled_before(std::uint64_t barrier) {
  return barrier == next_barrier() ? unsettled_ : barriers_[barrier - first_barrier_].unsettled;
}

void Session::unsettle(Operation& operation) {
  if (std::exchange(operation.unsettled, true)) return;
  operation.order = std::max(operation.order, first_barrier_);
  ++unsettled_before(operation.order);
  if (operation.order != next_barrier()) barriers_[operation.order - first_barrier_].mark.reset();
}

void Session::settle(Operation& operation) {
  if (!std::exchange(operation.unsettled, false)) return;
  if (--unsettled_before(operation.order) == 0 && (!barriers_.empty() || error_ != no_error)) schedule();
}

void Session::add_barrier(Operation& operation) {
  barriers_.push_back({&operation, std::exchange(unsettled_, 0)});
  operation.stage = Stage::waiting;
  if (operation.kind == Kind::fence) {
    queue_.push_back(operation);
    direct_ = false;
  }
  wake_dialler();
  schedule();
}

Operation* Session::flush() {
  if (!views_.empty()) full_fence();  // mapped puts are plain stores
  if (direct_ && quiet() && unobserved_ == no_error) return nullptr;
  Operation& operation = make(Kind::flush);
  if (error_ != no_error) return refuse(operation, error_);
  add_barrier(operation);
  return &operation;
}

void Session::fence() {
  if (!views_.empty()) full_fence();
  if (error_ != no_error || quiet()) return;
  Operation& operation = make(Kind::fence);
  operation.held = false;
  add_barrier(operation);
}

void Session::purge() {
  const auto unstarted = [](const Operation& each) {
    return each.kind == Kind::writable || (each.stage == Stage::queued && !each.reported);
  };
  cancel_all(unstarted, Errc::cancelled);
}

void Session::ping() {
  pinged_ = written();
  control({.type = FrameType::ping, .value = pinged_});
}

// Whether the peer has confirmed all messages up to `mark`. If not, it is asked to.
bool Session::confirm(std::uint64_t mark) {
  if (pinged_ < mark) ping();
  return confirmed_ >= mark;
}

std::size_t Session::pass_barriers() {
  std::size_t passed = 0;
  for (; !barriers_.empty() && barriers_.front().unsettled == 0; ++passed) {
    Barrier& barrier = barriers_.front();
    if (!barrier.mark) barrier.mark = written();
    if (!confirm(*barrier.mark)) break;
    Operation* const operation = barrier.operation;
    barriers_.pop_front();
    ++first_barrier_;
    if (operation == nullptr) continue;
    conclude(*operation, operation->kind == Kind::flush ? std::exchange(unobserved_, no_error) : no_error);
  }
  return passed;
}

Operation* Session::close() {
  Operation& operation = make(Kind::close);
  if (state_ == State::ended) return refuse(operation, said_goodbye_ ? std::exchange(unobserved_, no_error) : error_);
  operation.stage = Stage::waiting;
  closers_.push_back(operation);
  start_leaving("it was closed from this side");
  return &operation;
}

// From here on new operations are refused. Those that were accepted go on, until `leave_by_`.
void Session::start_leaving(std::string cause) {
  if (error_ != no_error) return;
  error_ = Errc::peer_closed;
  cause_ = std::move(cause);
  direct_ = false;
  cancel_all([](const Operation& each) { return each.kind == Kind::writable; }, error_);
  if (state_ != State::open && unsettled_ == 0 && std::ranges::none_of(barriers_, [](const Barrier& each) {
        return each.operation != nullptr || each.unsettled != 0;
      })) {
    said_goodbye_ = true;  // nothing was sent, and nothing is to be
    return end(error_, cause_);
  }
  leave_by_.set(after(hub_.peer_timeout_));
  schedule();
}

void Session::on_goodbye() {
  heard_goodbye_ = true;
  if (error_ == no_error) {
    start_leaving("it closed the connection");
    cancel_all([](const Operation& each) { return each.stage == Stage::queued && !each.reported; }, error_);
  }
  schedule();
}

// Each end says goodbye only when the other has confirmed all that it sent, and goes on answering until it hears one.
// So when either destroys the channel, nothing that was reported as sent can still be in a buffer.
std::size_t Session::continue_leaving() {
  std::size_t work = 0;
  if (!said_goodbye_) {
    if (!barriers_.empty() || unsettled_ != 0 || !confirm(written())) return 0;
    const auto unmatched = [this](const Operation& each) {
      return (each.kind == Kind::send || each.kind == Kind::notice) && (heard_goodbye_ || !each.reported);
    };
    if (!unanswered_.empty()) cancel_all(unmatched, heard_goodbye_ ? Errc::peer_closed : Errc::cancelled);
    if (!unanswered_.empty()) return 0;
    control({.type = FrameType::goodbye});
    said_goodbye_ = true;
    if (hub_.shutting_down_) leave_by_.set(after(std::min(goodbye_wait, hub_.peer_timeout_)));
    ++work;
  }
  if (!heard_goodbye_ || !backlog_.empty()) return work;
  channel_->flush();
  end(Errc::peer_closed, cause_);
  return 1;
}

}  // namespace weft
