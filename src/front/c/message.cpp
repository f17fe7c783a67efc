// The C API's handlers, and the active messages that they are given.
#include "front/c/callback.hpp"
#include "front/c/values.hpp"

using namespace weft;
using namespace weft::c;

namespace {

front::Message message_of(const weft_message* message) { return handle_of<front::Message>(message, "message"); }

void call_handler(Callback<weft_handler>& handler, front::Outcome& event) {
  handler(static_cast<const weft_message*>(front::Request(&event).message().raw()));
}

void set_handler(weft_worker* worker, std::optional<std::uint16_t> id, Callback<weft_handler> handler) {
  const front::Endpoint endpoint = endpoint_of(worker);
  endpoint.on_message(id, callback_of<call_handler>(std::move(handler).kept("handler")));
}

}  // namespace

weft_status weft_worker_on_message(weft_worker* worker, uint16_t id, weft_handler handler, void* context,
                                   weft_drop drop) {
  return guarded(__func__, [&] { set_handler(worker, id, {handler, context, drop}); });
}

weft_status weft_worker_on_unknown_message(weft_worker* worker, weft_handler handler, void* context, weft_drop drop) {
  return guarded(__func__, [&] { set_handler(worker, {}, {handler, context, drop}); });
}

weft_status weft_message_info(const weft_message* message, weft_outcome* info) {
  return guarded(__func__, [&] { Output(required(info, "info"), "info").write(to_c(message_of(message).info())); });
}

weft_piece weft_message_header(const weft_message* message) {
  return message != nullptr ? to_c(message_of(message).header()) : weft_piece{};
}

weft_piece weft_message_payload(const weft_message* message) {
  return message != nullptr ? to_c(message_of(message).payload()) : weft_piece{};
}

weft_status weft_message_claim(const weft_message* message, weft_claim** claim) {
  return giving(__func__, claim, "claim", [&] {
    message_of(message).claim();
    return static_cast<weft_claim*>(message_of(message).raw());
  });
}
