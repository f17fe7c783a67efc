// Sees a session's outbound operations to their end: it follows their streams, reads the peer's answers, and cancels.
// It frees their ids, and has their conversations finish them. Every call needs the worker's guard.
#pragma once

#include <utility>

#include "protocol/rma/initiator.hpp"
#include "protocol/rma/responder.hpp"
#include "protocol/session/keepalive.hpp"
#include "protocol/session/sender.hpp"

namespace weft {

class Completer {
 public:
  Completer(Outbox& outbox, IdTable& ids, Keepalive& keepalive, Sender& sender, Initiator& initiator,
            Responder& responder)
      : outbox_(outbox),
        ids_(ids),
        keepalive_(keepalive),
        sender_(sender),
        initiator_(initiator),
        responder_(responder) {}

  // Returns how many fragments it wrote. `merging` is as in Outbox.
  std::size_t pump_streams(const Operation* merging = nullptr);

  // ---- Frames. These throw ProtocolError.

  void on_cts(const FrameHeader& header, ConstSpan body);
  void on_done(const FrameHeader& header, ConstSpan body);
  // Where the answer to the get with that id lands; null if nobody wants it.
  Cursor* get_target(std::uint32_t id) const;
  // As Sink::on_transferred().
  void on_transferred(std::uint32_t id, bool done);

  // Finishes an operation whose outcome is known, after sending its notice if it has one.
  void end_access(Conversation& conversation, Operation& operation, Errc error);

  // The message for the notice that `access` holds. Nobody holds it, and it is still fresh.
  static Operation& make_notice(Conversation& conversation, Operation& access);

  // Finishes it now. Its buffers are not touched again.
  void cancel(Operation& operation, Errc reason) noexcept;
  template <class Chosen>
  void cancel_all(Conversation& conversation, Chosen chosen, Errc reason) noexcept {
    conversation.for_each_operation([&](Operation& each) {
      if (chosen(std::as_const(each))) cancel(each, reason);
    });
  }

 private:
  void stream_ended(Operation& operation);
  bool send_notice(Conversation& conversation, Operation& access, std::uint64_t barrier);
  void free_id(std::uint32_t id);
  void withdraw(Operation& operation);

  Outbox& outbox_;
  IdTable& ids_;
  Keepalive& keepalive_;
  Sender& sender_;
  Initiator& initiator_;
  Responder& responder_;
};

}  // namespace weft
