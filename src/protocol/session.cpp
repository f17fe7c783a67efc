// A session's life, and the dispatch of its input.
#include "protocol/session.hpp"

namespace weft {

Session::Session(Hub& hub, PeerSlot& seat, std::uint64_t id)
    : hub_(hub),
      seat_(seat),
      id_(id),
      direct_limit_(std::min(max_inline, hub.eager_limit_)),
      leave_by_(hub.reactor, [this] {
        if (said_goodbye_) return end(Errc::peer_closed, cause_);
        end(Errc::peer_failed, fmt::format("it had not taken what was sent within {} of closing (WEFT_PEER_TIMEOUT)",
                                           duration_text(hub_.peer_timeout_)));
      }) {}

Session::~Session() = default;

void Session::open(std::unique_ptr<Channel> channel, ControlSocket control) {
  channel->start(*this, std::move(control));
  channel_ = std::move(channel);
  remote_ = channel_->remote_access();
  if (state_ == State::idle) hub_.sessions_.push_back(*this);
  state_ = State::open;
  update_direct();
  schedule();
  hub_.log.info("{}: connected over {}", profile.name, profile.link);
  hub_.opened(*this);
}

void Session::end(Errc error, std::string cause) {
  if (state_ == State::ended) return;
  const bool was_open = state_ == State::open;
  said_goodbye_ = said_goodbye_ || (heard_goodbye_ && quiet());
  state_ = State::ended;
  error_ = error;
  cause_ = std::move(cause);
  direct_ = false;
  leave_by_.set(never);
  Hook<>::unlink();
  Hook<Hub::Live>::unlink();
  if (remote_ != nullptr) std::exchange(remote_, nullptr)->close();
  // The link may be in the middle of delivering to this session, so the channel goes when the step is over.
  if (hub_.stepping_) {
    hub_.spent_channels_.push_back(std::move(channel_));
    hub_.untidy_ = true;
  }
  channel_.reset();

  while (said_goodbye_ && !closers_.empty()) conclude(closers_.front(), std::exchange(unobserved_, no_error));
  std::size_t lost = 0;
  cancel_all(
      [&](const Operation& operation) {
        lost += operation.reported && operation.stage != Stage::awaiting ? 1 : 0;
        return true;
      },
      error);
  for (Arrival* const arrival : incoming_) {
    if (arrival != nullptr) lose(*arrival, error);
  }
  deliver_active();
  for (Account& account : accounts_) account.shrink(hub_.credit_pool_);
  // An ended session may be remembered for long, so it keeps no storage.
  backlog_ = Buffer();
  slots_ = std::vector<Slot>();
  free_ids_ = std::vector<std::uint32_t>();
  incoming_ = std::vector<Arrival*>();
  staged_ = std::vector<Extent>();
  barriers_ = decltype(barriers_)();
  views_ = decltype(views_)();
  landings_ = decltype(landings_)();
  last_view_ = nullptr;

  if (lost != 0 && error != Errc::peer_closed) {
    hub_.log.warn("{}: {}; {} copied send(s) never left", profile.name, cause_, lost);
  } else {
    hub_.log.info("{}: {}", profile.name, cause_);
  }
  hub_.ended(*this, was_open);
}

Counters Session::counters() const {
  Counters now = counters_;
  now.messages_sent = now.eager_sends + now.rendezvous_sends;
  now.unexpected_bytes = accounts_[0].in_use() + accounts_[1].in_use();
  return now;
}

// Returns false, for the convenience of frame handlers.
bool Session::broke(std::string_view rule) {
  if (state_ == State::open) hub_.log.warn("{} broke the protocol: {}", profile.name, rule);
  end(Errc::peer_failed, fmt::format("it broke the protocol: {}", rule));
  return false;
}

void Session::on_closed(std::string_view why) {
  if (said_goodbye_ || heard_goodbye_) return end(Errc::peer_closed, cause_);
  end(Errc::peer_failed, std::string(why));
}

bool Session::on_other_frame(const FrameHeader& header, ConstSpan body) {
  switch (header.type) {
    case FrameType::announce: return on_announce(header, body);
    case FrameType::clear: return on_clear(header, body);
    case FrameType::data: return deliver_bulk(header.id, body);
    case FrameType::written:
      return remote_ != nullptr ? on_bulk(header.id, header.value) : broke("a write on a link with no adapter");
    case FrameType::abort: on_abort(header.id); break;
    case FrameType::done: return on_done(header, body);
    case FrameType::credit:
      if (header.aux >= credit_.size() || header.value > (1ULL << 40)) return broke("a malformed grant of credit");
      credit_[header.aux] += header.value;
      if (!queue_.empty() || !waiters_.empty()) schedule();
      break;
    case FrameType::ping: control({.type = FrameType::pong, .value = header.value}); break;
    case FrameType::pong:
      if (header.value > pinged_) return broke("a pong that nobody asked for");
      confirmed_ = std::max(confirmed_, header.value);
      schedule();
      break;
    case FrameType::goodbye: on_goodbye(); break;
    case FrameType::extents: return read_extents(header, body);
    case FrameType::put:
    case FrameType::get: return on_transfer(header, body);
    case FrameType::atomic: return on_atomic(header, body);
    case FrameType::map: on_map(header.value); break;
    case FrameType::mapped: return on_mapped(header, body);
    case FrameType::unmap: forget_view(header.value); break;
    default: return broke("a frame of an unknown type");
  }
  return true;
}

Cursor& Session::bulk_target(StreamId stream) {
  if ((stream & reply_stream) == 0) {
    Arrival* const arrival = incoming(stream);
    return arrival != nullptr ? arrival->cursor : nowhere_;
  }
  const Slot* const asked = slot(stream & ~reply_stream);
  const bool wanted = asked != nullptr && asked->operation != nullptr && asked->operation->kind == Kind::get;
  return wanted ? asked->operation->cursor : nowhere_;
}

bool Session::on_bulk(StreamId stream, std::size_t size) try {
  heard_ = true;
  if (state_ != State::open) return false;
  if ((stream & reply_stream) != 0) return slot(stream & ~reply_stream) != nullptr || broke("data for no get");
  Arrival* const arrival = incoming(stream);
  if (arrival == nullptr || arrival->body != Body::flowing || size > arrival->missing) {
    return broke("data that was neither announced nor asked for");
  }
  arrival->missing -= size;
  if (arrival->missing != 0) return true;
  const bool received = arrival->receive != nullptr && arrival->space != Space::active;
  const Space space = arrival->space;
  stream_arrived(*arrival);
  return !received || !hub_.queues(space).posted.empty();  // as in on_message()
} catch (const std::bad_alloc&) {
  return starve();
}

bool Session::on_done(const FrameHeader& header, ConstSpan body) {
  const Slot* const answered = slot(header.id);
  if (answered == nullptr || header.aux > static_cast<int>(Errc::unsupported)) return broke("an answer to nothing");
  Operation* const operation = answered->operation;
  const auto error = static_cast<Errc>(header.aux);
  if (operation != nullptr && (operation->stage == Stage::streaming || operation->stage == Stage::transferring)) {
    return broke("an answer before the question's end");
  }
  if (operation != nullptr && error == no_error && (operation->kind == Kind::get || operation->kind == Kind::atomic)) {
    if (body.size() != operation->cursor.left()) return broke("an answer of the wrong size");
    operation->cursor.copy_in(body.data(), body.size());
  }
  free_id(header.id);
  if (operation != nullptr) access_ended(*operation, error);
  return true;
}

void Session::cancel(Operation& operation, Errc reason) {
  if (operation.kind == Kind::reply) return end_reply(operation, reason);
  if (operation.kind == Kind::flush || operation.kind == Kind::fence) {
    barriers_[operation.order - first_barrier_].operation = nullptr;
  } else if (operation.stage == Stage::transferring) {
    if (remote_ != nullptr) remote_->stop(operation.id);
    if (operation.kind == Kind::send) {
      slots_[operation.id].operation = nullptr;
      control({.type = FrameType::abort, .id = operation.id});
    } else {
      free_id(operation.id);  // the peer never knew of it
    }
  } else if (operation.stage >= Stage::announced && operation.stage <= Stage::awaiting) {
    const bool streaming = operation.stage == Stage::streaming;
    if (streaming) stop_stream(operation);
    const bool cut_short = streaming && operation.cursor.left() != 0;
    slots_[operation.id].operation = nullptr;
    if (streaming && !cut_short && operation.kind == Kind::send && (operation.flags & message_flag::ack) == 0) {
      free_id(operation.id);  // its last bytes went after all, and no answer will come
    } else if (cut_short || operation.kind == Kind::send || operation.kind == Kind::get) {
      control({.type = FrameType::abort, .id = operation.id});
    }
  }
  conclude(operation, reason);
  if (state_ != State::open) return;
  update_direct();
  schedule();
}

void Session::cancel_all(const std::function<bool(const Operation&)>& chosen, Errc reason) {
  std::vector<Operation*> doomed;
  // Oldest first, roughly, so that listeners run in the order of posting.
  for (List<Operation>* const list : {&unanswered_, &streams_, &queue_, &waiters_}) {
    for (Operation& operation : *list) {
      if (chosen(operation)) doomed.push_back(&operation);
    }
  }
  for (const Barrier& barrier : barriers_) {
    Operation* const flush = barrier.operation;
    if (flush != nullptr && flush->kind == Kind::flush && chosen(*flush)) doomed.push_back(flush);
  }
  for (Operation& closer : closers_) {
    if (chosen(closer)) doomed.push_back(&closer);
  }
  for (Operation* const operation : doomed) cancel(*operation, reason);
}

// Pulses are counted, not timed, so a process that was itself stopped does not blame its peers.
void Session::check_pulse() {
  const bool waiting = std::exchange(awaited_, false) || !queue_.empty() || !streams_.empty() || !unanswered_.empty() ||
                       !waiters_.empty() || !barriers_.empty() || !backlog_.empty() || open_ids_ != 0;
  if (std::exchange(heard_, false) || !waiting || state_ != State::open) {
    silent_pulses_ = 0;
  } else if (++silent_pulses_ == 1) {
    ping();
  } else if (silent_pulses_ > pulses_per_timeout) {
    end(Errc::peer_failed,
        fmt::format("it was silent for {} (WEFT_PEER_TIMEOUT): it is stopped, or its host or the path to it is down",
                    duration_text(hub_.peer_timeout_)));
  }
}

// Posts again, in their order, the operations of a session that never had a channel.
void Session::adopt(Session& duplicate) {
  const auto take_over = [&](Operation& operation) -> Operation& {
    operation.unlink();
    operation.unsettled = false;
    operation.peer = ref();
    operation.order = next_barrier();
    return operation;
  };
  for (std::size_t passed = 0; passed <= duplicate.barriers_.size(); ++passed) {
    List<Operation>& queue = duplicate.queue_;
    while (!queue.empty() && queue.front().kind != Kind::fence && queue.front().order <= passed) {
      enqueue(take_over(queue.front()));
    }
    if (passed < duplicate.barriers_.size() && duplicate.barriers_[passed].operation != nullptr) {
      add_barrier(take_over(*duplicate.barriers_[passed].operation));
    }
  }
  while (!duplicate.waiters_.empty()) waiters_.push_back(take_over(duplicate.waiters_.front()));
  while (!duplicate.closers_.empty()) closers_.push_back(take_over(duplicate.closers_.front()));
  duplicate.barriers_.clear();
  duplicate.alias_ = ref();
  duplicate.state_ = State::ended;
  duplicate.leave_by_.set(never);
  duplicate.Hook<>::unlink();
  duplicate.Hook<Hub::Live>::unlink();
  wake_dialler();
  schedule();
  if (duplicate.error_ != no_error) start_leaving(duplicate.cause_);
}

}  // namespace weft
