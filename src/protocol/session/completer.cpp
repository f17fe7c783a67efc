// Implements Completer.
#include "protocol/session/completer.hpp"

#include "protocol/device/outflow.hpp"
#include "protocol/device/payload.hpp"
#include "protocol/device/traffic.hpp"
#include "protocol/device/upload.hpp"

namespace weft {
namespace {

using Kind = Operation::Kind;
using Stage = Operation::Stage;

}  // namespace

std::size_t Completer::pump_streams(const Operation* merging) {
  if (outbox_.lanes().empty()) return 0;
  return outbox_.pump_streams([this](Operation& operation) { stream_ended(operation); }, merging);
}

void Completer::stream_ended(Operation& operation) {
  const device::Fault fault = operation.outflow() != nullptr ? operation.outflow()->fault() : device::Fault();
  if (operation.kind == Kind::reply) return responder_.end_reply(operation, responder_.answer_for(fault));
  if (fault) return cancel(operation, blame(operation, fault));
  Conversation& conversation = conversation_of(operation);
  if (operation.is_message()) keepalive_.count_stream();
  if (operation.kind == Kind::put || (operation.flags & message_flag::ack) != 0) {
    return conversation.await(operation, Stage::awaiting);
  }
  free_id(operation.id);
  conversation.conclude(operation, no_error);
}

void Completer::free_id(std::uint32_t id) {
  ids_.free(id);
  outbox_.wake_waiting();
}

void Completer::on_cts(const FrameHeader& header, ConstSpan body) {
  if (!ids_.in_use(header.id)) protocol_error("it asks for a message that was never announced");
  Operation* const operation = ids_.operation(header.id);
  if (operation == nullptr) return;  // cancelled; the abort is on its way
  if (operation->stage != Stage::announced || header.value == 0 || header.value > operation->size) {
    protocol_error("it asks for a message twice, or for more than all of it");
  }
  operation->cursor.limit(header.value);
  Conversation& conversation = conversation_of(*operation);
  if (initiator_.offload().start_message(conversation, *operation, body)) return;
  conversation.start_stream(*operation);
  outbox_.paths().schedule();
}

void Completer::on_done(const FrameHeader& header, ConstSpan body) {
  if (!ids_.in_use(header.id)) protocol_error("an answer to nothing");
  Errc error = error_in(header);
  Operation* const operation = ids_.operation(header.id);
  if (operation == nullptr) return free_id(header.id);
  if (operation->stage == Stage::streaming || operation->stage == Stage::offloaded) {
    protocol_error("an answer before the question's end");
  }
  if (error == no_error && (operation->kind == Kind::get || operation->kind == Kind::atomic)) {
    const Upload* const upload = operation->upload();
    if (body.size() != (upload != nullptr ? upload->left() : operation->cursor.left())) {
      protocol_error("an answer of the wrong size");
    }
    copy_into(*operation, body);
    if (upload != nullptr) error = land(outbox_, *operation, no_error);
  }
  free_id(header.id);
  end_access(conversation_of(*operation), *operation, error);
}

Cursor* Completer::get_target(std::uint32_t id) const {
  Operation* const operation = ids_.operation(id);
  return operation != nullptr && operation->kind == Kind::get ? &operation->cursor : nullptr;
}

void Completer::on_transferred(std::uint32_t id, bool done) {
  Operation& operation = *ids_.operation(id);
  Conversation& conversation = conversation_of(operation);
  if (done) keepalive_.heard();
  if (operation.on_device()) [[unlikely]] {
    Ways& ways = outbox_.devices().ways;
    done ? ways.count(Way::dma_buf, operation.cursor.left()) : ways.note_detour("the adapter has lost a transfer");
  }
  if (!operation.is_message()) {
    free_id(id);
    if (initiator_.end_offload(conversation, operation, done)) end_access(conversation, operation, no_error);
  } else if (done) {
    outbox_.control({.type = FrameType::written, .id = id, .value = operation.cursor.left()});
    stream_ended(operation);
  } else {
    conversation.start_stream(operation);
    outbox_.paths().schedule();
  }
}

void Completer::end_access(Conversation& conversation, Operation& operation, Errc error) {
  const bool is_part = operation.is_access() && operation.whole != nullptr;
  Operation& posted = is_part ? *operation.whole : operation;
  const bool succeeds = error == no_error && (!is_part || (posted.parts == 1 && posted.error == no_error));
  if (succeeds && posted.extras && posted.extras->notice && !send_notice(conversation, posted, operation.barrier)) {
    error = Errc::out_of_resources;
  }
  conversation.conclude(operation, error);
}

Operation& Completer::make_notice(Conversation& conversation, Operation& access) {
  const Notice& text = *access.extras->notice;
  Buffer& body = access.extras->header;
  const iovec piece{body.data(), body.size()};
  Operation& notice = conversation.make(Kind::notice);
  Sender::prepare(notice, {text.space, text.tag, {.data = text.data}}, {&piece, 1});
  notice.held = false;
  notice.reported = true;
  if (body.empty() || conversation.copy_payload(notice)) return notice;
  conversation.conclude(notice, Errc::cancelled);
  throw std::bad_alloc();
}

// False for lack of memory.
bool Completer::send_notice(Conversation& conversation, Operation& access, std::uint64_t barrier) {
  Operation* notice = nullptr;
  try {
    notice = &make_notice(conversation, access);
    notice->barrier = barrier;
    if (conversation.direct() && !outbox_.holds_back() && sender_.issue(conversation, *notice)) return true;
  } catch (const std::bad_alloc&) {
    if (notice != nullptr) conversation.conclude(*notice, Errc::cancelled);
    return false;
  }
  // It belongs to its access, so it goes ahead of all that was posted since, and of any fence.
  conversation.enqueue_before(*notice, [](const Operation& each) { return each.kind != Kind::notice; });
  return true;
}

void Completer::cancel(Operation& operation, Errc reason) noexcept {
  Conversation& conversation = conversation_of(operation);
  if (operation.kind == Kind::flush || operation.kind == Kind::fence) {
    conversation.barriers().cancel(operation);
  } else {
    withdraw(operation);
  }
  conversation.conclude(operation, reason);
  conversation.refresh_direct();
  outbox_.wake_waiting();
}

// Takes an operation away from the channel, the adapter and the peer.
void Completer::withdraw(Operation& operation) {
  const auto abort = [&] {
    ids_.orphan(operation.id);
    outbox_.control({.type = FrameType::abort, .id = operation.id});
  };
  switch (operation.stage) {
    case Stage::fresh:
    case Stage::queued: return initiator_.forget(operation);
    case Stage::offloaded:
      outbox_.paths().stop_transfer(operation.id);
      return operation.is_message() ? abort() : free_id(operation.id);  // the peer never knew of an access
    case Stage::streaming:
      outbox_.stop_stream(operation);
      // If its last bytes went after all, and it asked for no answer, none will come.
      if (operation.cursor.left() == 0 && operation.is_message() && (operation.flags & message_flag::ack) == 0) {
        return free_id(operation.id);
      }
      return operation.cursor.left() != 0 || operation.is_message() ? abort() : ids_.orphan(operation.id);
    case Stage::announced:
    case Stage::awaiting:
      return operation.is_message() || operation.kind == Kind::get ? abort() : ids_.orphan(operation.id);
    default: return;
  }
}

}  // namespace weft
