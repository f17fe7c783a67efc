// Implements Conversation.
#include "protocol/session/conversation.hpp"

#include <algorithm>

namespace weft {

Conversation::Conversation(Resources& resources, Session* session, Outbox& outbox, std::shared_ptr<Mailbox> mailbox,
                           ConversationNumber number)
    : number_(number),
      session_(session),
      resources_(resources),
      outbox_(&outbox),
      slots_(&resources.slots.take(*this)) {
  ref_ = {slots_, slots_->id};
  bind(std::move(mailbox));
}

void Conversation::bind(std::shared_ptr<Mailbox> mailbox) {
  leave_mailbox();
  mailbox_ = std::move(mailbox);
  matcher_ = &mailbox_->matcher();
  mailbox_->conversations().push_back(*this);
  mailbox_->count_conversations();
}

void Conversation::leave_mailbox() {
  if (!Hook<Mailbox>::is_linked()) return;
  Hook<Mailbox>::unlink();
  mailbox_->count_conversations();
}

void Conversation::move_to(Session* session, Outbox& outbox, ConversationNumber number) {
  Hook<Outbox>::unlink();
  session_ = session;
  outbox_ = &outbox;
  number_ = number;
  if (has_work()) schedule();
}

bool Conversation::has_handle(std::uint64_t id) const {
  const PeerSlot* slot = slots_;
  while (slot != nullptr && slot->id != id) slot = slot->next;
  return slot != nullptr;
}

void Conversation::take_handles(Conversation& duplicate) {
  if (user_data_ == nullptr) user_data_ = duplicate.user_data_;
  while (PeerSlot* const slot = duplicate.slots_) {
    duplicate.slots_ = std::exchange(slot->next, slots_);
    slot->conversation = this;
    slots_ = slot;
  }
}

void Conversation::set_state(State state) {
  state_ = state;
  refresh_direct();
  if (has_work()) schedule();
}

std::string_view Conversation::cause() const {
  return cause_.empty() ? std::string_view("this process had no memory left in which to note why") : cause_;
}

void Conversation::refuse_new_operations(Errc error, std::string_view cause) noexcept {
  error_ = error;
  direct_ = false;
  try {
    cause_ = cause;
  } catch (const std::bad_alloc&) {
    cause_.clear();
  }
}

void Conversation::end(Errc error, std::string_view cause) noexcept {
  refuse_new_operations(error, cause);
  state_ = State::ended;
  closing_.deadline.reset();
  Hook<Outbox>::unlink();
  leave_mailbox();
  for (Account& each : accounts_) each.shrink(resources_.credit);
}

void Conversation::log_failure() noexcept {
  if (unlogged_name_ == nullptr) return;
  resources_.log.warn("operations with {} fail: {}", *std::exchange(unlogged_name_, nullptr), cause());
}

void Conversation::report_arrival() {
  Operations& operations = resources_.operations;
  operations.count_events();
  if (!mailbox_->hears_of_peers()) return;
  operations.reserve(2);
  if (departure_ == nullptr) departure_ = &operations.make(Operation::Kind::peer_change);
  arrival_reported_ = true;
  operations.emit(Operation::Kind::peer_change, *mailbox_, ref_, no_error);
}

void Conversation::report_end() noexcept {
  Operations& operations = resources_.operations;
  Operation* event = std::exchange(departure_, nullptr);
  if (!mailbox_->hears_of_peers()) {
    if (event != nullptr) operations.destroy(*event);
    return;
  }
  try {
    if (event == nullptr) event = &operations.make(Operation::Kind::peer_change);
  } catch (const std::bad_alloc&) {
    return resources_.log.warn("there is no memory left to report that a connection has failed: {}", cause());
  }
  operations.emit(*event, *mailbox_, ref_, error_);
  end_unheard_ = true;
}

void Conversation::replenish(Space space) {
  if (ended()) return;
  if (const std::uint64_t grant = account(space).replenish(resources_.credit); grant != 0) {
    const auto index = static_cast<std::uint16_t>(account_of(space));
    outbox_->control(number_, {.type = FrameType::credit, .aux = index, .value = grant});
  }
}

void Conversation::refund(Arrival& message) {
  Account& its = account(message.space);
  its.free(std::exchange(message.cost, 0));
  its.repay(resources_.credit, std::exchange(message.borrowed, 0));
  if (ended()) {
    its.shrink(resources_.credit);
  } else if (its.low()) {
    replenish(message.space);
  }
}

void Conversation::on_credit(const FrameHeader& header) {
  if (header.aux >= credit_.size() || header.value > (1ULL << 40)) protocol_error("a malformed grant of credit");
  credit_[header.aux] += header.value;
  if (has_work()) schedule();
}

Operation& Conversation::make(Operation::Kind kind, void* storage) {
  Operation& operation = resources_.operations.make(kind, storage);
  operation.peer = ref_;
  operation.barrier = barriers_.next();
  operation.whole = nullptr;
  return operation;
}

// Whatever the operation waits for gives the session a turn when it comes.
void Conversation::enqueue(Operation& operation) {
  operation.stage = Operation::Stage::queued;
  queue_.push_back(operation);
  barriers_.unsettle(operation);
  direct_ = false;
  join_waiting();
  outbox_->paths().connect();
}

void Conversation::enqueue_before(Operation& operation, const std::function<bool(const Operation&)>& later) {
  operation.unlink();
  operation.stage = Operation::Stage::queued;
  queue_.insert(std::ranges::find_if(queue_, later), operation);
  barriers_.unsettle(operation);
  direct_ = false;
  schedule();
}

void Conversation::start_stream(Operation& operation) {
  outbox_->start_stream(lane_, operation);
  barriers_.unsettle(operation);
}

void Conversation::await(Operation& operation, Operation::Stage stage) {
  operation.unlink();
  operation.stage = stage;
  unanswered_.push_back(operation);
  if (stage == Operation::Stage::announced || operation.kind == Operation::Kind::get) stream_to_come_ = true;
  // A message may wait for its receive for ever, so barriers confirm it with a ping instead.
  if (!operation.is_message() || stage == Operation::Stage::offloaded) return barriers_.unsettle(operation);
  if (barriers_.settle(operation) && has_work()) schedule();
}

void Conversation::conclude(Operation& operation, Errc error) {
  operation.unlink();
  if (barriers_.settle(operation) && has_work()) schedule();
  if (error != no_error) [[unlikely]] {
    count_failure(operation, error);
    if (!operation.as_posted().held) keep_if_unobserved(operation.as_posted(), error);
  }
  resources_.operations.finish(operation, error);
}

void Conversation::count_failure(const Operation& operation, Errc error) {
  const bool moves_data = operation.is_message() || operation.is_access() || operation.kind == Operation::Kind::batch;
  const bool counted = &operation.as_posted() != &operation && operation.as_posted().error != no_error;
  if (moves_data && !counted && error != Errc::cancelled && error != Errc::would_block) ++failures_;
  if (error == error_) log_failure();
}

void Conversation::add_to(Statistics& sum) {
  for_each_operation([&](const Operation& each) {
    if (!each.is_message() && !each.is_access()) return;
    ++(each.stage == Operation::Stage::queued ? sum.queued_operations : sum.started_operations);
  });
  sum.failed_operations += failures_;
  sum.copied_bytes += copied_;
  sum.held_messages += arrivals_;
}

void Conversation::keep_if_unobserved(const Operation& operation, Errc error) {
  if (unobserved_ == no_error && is_unobserved_failure(operation, error)) unobserved_ = error;
}

void Conversation::add_barrier(Operation& operation) {
  barriers_.add(operation);
  operation.stage = Operation::Stage::waiting;
  if (operation.kind == Operation::Kind::fence) {
    queue_.push_back(operation);  // where it holds back all behind it
    direct_ = false;
  }
  outbox_->paths().connect();
  schedule();
}

void Conversation::add_writer(Operation& operation) {
  operation.stage = Operation::Stage::waiting;
  writers_.push_back(operation);
  join_waiting();
  outbox_->paths().connect();
}

bool Conversation::has_work() const {
  return !ended() && (!queue_.empty() || !writers_.empty() || !barriers_.empty() || error_ != no_error);
}

bool Conversation::waits() {
  return !queue_.empty() || !unanswered_.empty() || !writers_.empty() || !barriers_.empty() ||
         state_ == State::requested || state_ == State::accepted || matcher_->waits_for(ref_.id);
}

void Conversation::join_waiting() {
  if (!Hook<Outbox>::is_linked() && !ended()) outbox_->waiting().push_back(*this);
}

void Conversation::schedule() {
  join_waiting();
  outbox_->paths().schedule();
}

// The caller has had the session dial, so only the list of barriers can allocate.
bool Conversation::take_operations(Conversation& duplicate) noexcept {
  copied_ += std::exchange(duplicate.copied_, 0);
  const auto adopt = [this](Operation& operation) -> Operation& {
    operation.unlink();
    operation.unsettled = false;
    operation.peer = ref_;
    operation.barrier = barriers_.next();
    if (operation.extras && operation.extras->copier != nullptr) operation.extras->copier = &copied_;
    return operation;
  };
  // Moves the operations that were posted before the duplicate's barrier with that number.
  const auto move_until = [&](std::uint64_t barrier) {
    List<Operation>& queue = duplicate.queue_;
    while (!queue.empty() && queue.front().kind != Operation::Kind::fence && queue.front().barrier <= barrier) {
      enqueue(adopt(queue.front()));
    }
  };
  bool whole = true;
  duplicate.barriers_.for_each_pending([&](Operation& barrier) {
    move_until(barrier.barrier);
    try {
      add_barrier(adopt(barrier));
    } catch (const std::bad_alloc&) {
      conclude(barrier, Errc::out_of_resources);
      whole = false;
    }
  });
  move_until(duplicate.barriers_.next());
  duplicate.barriers_ = Barriers();
  while (!duplicate.writers_.empty()) add_writer(adopt(duplicate.writers_.front()));
  while (!duplicate.closing_.requests.empty()) closing_.requests.push_back(adopt(duplicate.closing_.requests.front()));
  schedule();
  return whole;
}

}  // namespace weft
