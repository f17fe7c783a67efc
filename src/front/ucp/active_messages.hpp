// Receives a worker's active messages: it calls the program's handlers, and owns the data that those keep.
// Members need the worker's lock.
//
// No handler runs inside a callback of the core's, where it could not wait. A message waits in the tray, or else for
// its turn among the requests that are due. So a send's callback comes before the answer to it, as programs expect.
#pragma once

#include <unordered_map>

#include "base/queue.hpp"
#include "front/ucp/endpoints.hpp"
#include "front/ucp/tray.hpp"

namespace weft::ucp {

class ActiveMessages {
 public:
  struct Handler {
    ucp_am_recv_callback_t call = nullptr;
    ucp_am_callback_t call_old = nullptr;  // it cannot take a rendezvous
    void* argument = nullptr;
    bool may_keep = false;
  };

  ActiveMessages(front::Endpoint core, Requests& requests, Endpoints& endpoints, std::size_t alignment);

  const InPlaceHandler& in_place() const { return in_place_; }
  bool any_due() const { return (!tray_.empty() || postponed_ != 0) && depth_ != max_depth; }
  // For the messages in the tray, and then for those that have had their turn.
  void run_handlers();
  void set_handler(std::uint16_t id, const Handler& handler);
  // `data` is what a handler was given, with UCP_AM_RECV_ATTR_FLAG_DATA or UCP_AM_RECV_ATTR_FLAG_RNDV.
  bool is_rendezvous(void* data) { return static_cast<bool>(find(data)->second.message); }
  void receive(void* data, Request& request, const Layout& buffer);
  void release(void* data) { kept_.erase(find(data)); }
  // Lets go of it if it is still kept. The sender of a rendezvous is told that it was refused.
  void discard(void* data, Errc why);

 private:
  // Handlers that call progress would nest once for each message that waits, and a peer decides how many do.
  static constexpr unsigned max_depth = 64;

  // Eager data is copied, since a claimed message would hold its sender's credit for as long as the program likes.
  struct Kept {
    AlignedBytes bytes;
    Claimed message;
    std::uint64_t serial = 0;  // its address may be another's by the time that its handler returns
  };
  struct Waiting {
    Claimed message;
    AlignedBytes whole;   // if the message is the last fragment of these
    std::uint64_t reply;  // an endpoint's serial, or 0
  };
  using KeptByAddress = std::unordered_map<void*, Kept>;
  struct Inbound {
    std::uint16_t id;
    Endpoint* reply;
    ConstSpan header, payload;
  };

  KeptByAddress::iterator find(void* data);
  void on_message(front::Request event);
  bool take_in_place(const InPlaceMessage& message);
  bool take_with_extras(const InPlaceMessage& message);
  void empty_tray();
  void take_turn(ucs_status_t turn);
  void deliver_next();
  void deliver(const Inbound& message);
  void deliver_copy(const Inbound& message);
  void deliver_kept(const Inbound& message, Kept kept);
  void let_go(void* data, std::uint64_t serial, ucs_status_t status);
  ucs_status_t call(const Inbound& message, void* data, std::size_t size, std::uint64_t flag);
  const Handler& handler_of(std::uint16_t id) const {
    static constexpr Handler none;
    return id < handlers_.size() ? handlers_[id] : none;
  }

  Requests& requests_;
  Endpoints& endpoints_;
  const std::size_t alignment_;
  std::vector<Handler> handlers_;
  KeptByAddress kept_;
  std::uint64_t last_serial_ = 0;
  Queue<Waiting> waiting_;     // each has a request that is due, or is postponed
  std::size_t postponed_ = 0;  // the oldest so many have had their turn while handlers were nested too deep
  unsigned depth_ = 0;
  const InPlaceHandler in_place_;
  Tray tray_;  // its messages are older than any request that is due
};

}  // namespace weft::ucp
