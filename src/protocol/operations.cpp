// Implements Operations.
#include "protocol/operations.hpp"

namespace weft {
namespace {

// Stands in an event's `callback` until its turn comes, and the handler is looked up.
constexpr CallbackType by_mailbox{nullptr};

}  // namespace

Operation& Operations::make(Kind kind, void* storage) {
  if (storage == nullptr) return *pool_.make(worker_, kind);
  Operation& operation = *new (storage) Operation(worker_, kind);
  operation.supplied = true;
  return operation;
}

// The caller may still read the outcome in storage of its own, so that is left as it is.
void Operations::destroy(Operation& operation) {
  if (!operation.supplied) return pool_.destroy(&operation);
  operation.extras.reset();
  operation.stage = Stage::idle;
  publish(operation);
}

void Operations::finish_slowly(Operation& operation) {
  if (operation.extras) {
    copy_room_ += static_cast<std::int64_t>(operation.extras->copy_cost);
    operation.extras.reset();
  }
  const bool is_part = operation.kind == Kind::portion || operation.kind == Kind::flush;
  Operation* const whole = is_part ? operation.whole : nullptr;
  // A portion reports its own failure.
  const Errc error = operation.kind == Kind::flush ? operation.error : no_error;
  if (operation.callback != nullptr) {
    make_due(operation);
    publish(operation);
  } else if (operation.held) {
    operation.stage = Stage::idle;
    publish(operation);
  } else {
    destroy(operation);
  }
  if (whole != nullptr) finish_part(*whole, error);
}

void Operations::make_due(Operation& operation) {
  operation.stage = Stage::due;
  due_.push_back(operation);
  sleep_.work_posted();
}

void Operations::finish_part(Operation& whole, Errc error) {
  if (whole.error == no_error) whole.error = error;
  if (--whole.parts == 0 && whole.stage == Stage::waiting) finish(whole, whole.error);
}

void Operations::emit(Kind kind, Mailbox& mailbox, PeerRef peer, Errc error, Arrival* message) {
  Operation& event = make(kind);
  event.held = false;
  event.peer = peer;
  event.event = {&mailbox, message};
  event.callback = &by_mailbox;
  event.context = nullptr;
  finish(event, error);
}

bool Operations::copy_payload(Operation& operation) {
  const std::size_t size = operation.cursor.left();
  Extras& extras = operation.more();
  extras.copy.reset(new (std::nothrow) std::byte[size]);
  if (!extras.copy) return false;
  operation.cursor.copy_out(extras.copy.get(), size);
  operation.cursor = Cursor(extras.copy.get(), size);
  extras.copy_cost = size + sizeof operation + sizeof extras;
  copy_room_ -= static_cast<std::int64_t>(extras.copy_cost);
  return true;
}

CompletionCallback Operations::set_callback(Operation& operation, CompletionCallback callback) {
  CompletionCallback former;
  if (operation.callback != nullptr) former = {operation.callback, operation.context};
  operation.callback = callback.type;
  operation.context = callback.context;
  if (operation.finished() && operation.stage != Stage::due) make_due(operation);
  return former;
}

CompletionCallback Operations::release(Operation& operation) {
  CompletionCallback uncalled;
  if (operation.stage == Stage::due) {
    operation.unlink();
    uncalled = {std::exchange(operation.callback, nullptr), operation.context};
    operation.stage = operation.running ? Stage::calling : Stage::idle;
  }
  detach(operation);
  return uncalled;
}

void Operations::detach(Operation& operation) {
  operation.held = false;
  if (operation.stage == Stage::idle) destroy(operation);
}

std::vector<Operation*> Operations::all_due() {
  std::vector<Operation*> all;
  for (Operation& operation : due_) all.push_back(&operation);
  return all;
}

CompletionCallback Operations::begin_call(Operation& operation) {
  operation.unlink();
  operation.stage = Stage::calling;
  operation.running = true;
  return {std::exchange(operation.callback, nullptr), operation.context};
}

void Operations::end_call(Operation& operation) {
  operation.running = false;
  if (operation.stage != Stage::calling) return;  // it has been given another callback
  operation.stage = Stage::idle;
  if (!operation.held) destroy(operation);
}

}  // namespace weft
