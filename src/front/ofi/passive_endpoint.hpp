// A passive endpoint: a worker with a listening port, and the connection requests that wait at it for an answer. The
// endpoints that accept them go on using that worker, also after this has closed. Every call needs the fabric's mutex.
#pragma once

#include <rdma/fi_endpoint.h>

#include <list>

#include "front/ofi/domain.hpp"
#include "front/ofi/events.hpp"
#include "front/ofi/port.hpp"

namespace weft::provider {

class PassiveEndpoint;

// Whom to answer. It is a libfabric object while it waits in a passive endpoint, and then moves to its acceptor.
struct ConnectionRequest : fid {
  // Does nothing if the worker has closed.
  void reject(ConstSpan data) const;

  PassiveEndpoint* owner;  // null once that has closed
  std::weak_ptr<SharedWorker::element_type> worker;
  front::Peer client;
  bool is_conversation;  // else it came by the older protocol
};

class PassiveEndpoint : public Object<fid_pep, FI_CLASS_PEP> {
 public:
  PassiveEndpoint(Fabric& fabric, const fi_info& info, void* context);
  ~PassiveEndpoint();

  int bind(struct fid* other, std::uint64_t flags);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  int listen();
  int reject(struct fid* handle, const void* data, std::size_t size);

  ConnectionRequest take(const struct fid* handle);  // refuses one that does not wait here
  // Frees its address, for an active endpoint to take.
  SocketAddress give_up_address();

 private:
  void start();
  void on_conversation(front::Request event);
  void on_older_request(front::Request event);
  void offer(front::Peer client, bool is_conversation, ConstSpan name, ConstSpan data);

  const Use<Fabric> fabric_;
  const Info info_;
  Port port_;
  Use<EventQueue> events_;
  std::optional<Attachment> attachment_;  // while it listens
  std::list<ConnectionRequest> requests_;
};

}  // namespace weft::provider
