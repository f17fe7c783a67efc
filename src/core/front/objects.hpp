// Converts each handle of front.hpp to the object behind it, and wraps every post so that it takes the guard and throws
// nothing. Only core/ may use it.
#pragma once

#include "core/front.hpp"
#include "core/worker.hpp"

namespace weft::core {

inline Operation& object(front::Request request) { return static_cast<Operation&>(request.outcome()); }
inline Arrival& object(front::Message message) { return *static_cast<Arrival*>(message.raw()); }
inline LocalRegion& object(front::Region region) { return *static_cast<LocalRegion*>(region.raw()); }
inline Endpoint& object(front::Endpoint endpoint) { return *static_cast<Endpoint*>(endpoint.raw()); }
inline Worker& object(front::Worker worker) { return *static_cast<Worker*>(worker.raw()); }
// Workers, endpoints and regions share these with the handle.
inline std::shared_ptr<Registry>& object(front::Registry registry) {
  return *static_cast<std::shared_ptr<Registry>*>(registry.raw());
}
inline std::shared_ptr<Context>& object(front::Context context) {
  return *static_cast<std::shared_ptr<Context>*>(context.raw());
}

inline void check_private_data(ConstSpan data) {
  if (data.size() > max_private_data) fail(Errc::too_large, "{} bytes of data with a connection", data.size());
}

inline front::MessageInfo info_of(const Arrival& message) {
  return {message.space, message.tag, message.size, message.has_data() ? std::optional(message.data) : std::nullopt,
          message.peer};
}

// What a post answers for an operation that it has just started. One that has succeeded or counts as sent is done,
// unless the caller wants its outcome, or the caller's storage is still in use.
inline front::Posted hand_back(Worker& worker, Operation& operation, bool with_outcome) {
  if (!operation.finished()) {
    const bool followed = operation.is_message() && (operation.flags & message_flag::ack) != 0;
    if (!operation.reported || followed || operation.supplied) return {front::Request(&operation)};
    operation.held = false;
    return {};
  }
  const Errc error = operation.error;
  if (with_outcome || (error != no_error && error != Errc::would_block)) return {front::Request(&operation), error};
  worker.operations().destroy(operation);
  return {.error = error};
}

// Runs `start` under the guard, and lets nothing be thrown. It is given where to note the operation that it makes.
template <class F>
front::Posted post(Worker& worker, F start) noexcept {
  if (worker.inherited()) return {.error = Errc::unsupported};
  const Worker::Scope scope(worker);
  Operation* made = nullptr;
  try {
    return start(made);
  } catch (const std::bad_alloc&) {
    if (made != nullptr) worker.abandon_post(*made);
    return {.error = Errc::out_of_resources};
  }
}

}  // namespace weft::core
