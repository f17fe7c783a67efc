// An active endpoint: its life, its bindings and its options. It owns an endpoint of the core's, and the parts that
// messages.cpp and access.cpp use to translate its transfers. Every call needs the domain's mutex.
//
// An RDM or datagram endpoint has a worker to itself. Connected ones share theirs: see connection.hpp.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <optional>

#include "front/ofi/connection.hpp"
#include "front/ofi/domain.hpp"
#include "front/ofi/reporter.hpp"

namespace weft::provider {

class ActiveEndpoint : public Object<fid_ep, FI_CLASS_EP> {
 public:
  ActiveEndpoint(Domain& domain, const fi_info& info, void* context);
  ~ActiveEndpoint();

  // ---- libfabric's calls

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);
  ssize_t cancel(void* context);
  int get_option(int level, int name, void* value, std::size_t* size);
  int set_option(int level, int name, const void* value, std::size_t size);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  int get_peer(void* address, std::size_t* size);
  int connect(const void* address, const void* data, std::size_t size);
  int accept(const void* data, std::size_t size);
  int shut_down(std::uint64_t flags);

  // ---- For its transfers and its domain

  PeerMap& peers() { return peers_; }
  Reporter& reporter() { return reporter_; }
  // These two are empty until it is named or enabled.
  front::Worker worker() const { return worker_; }
  front::Endpoint core() const { return core_; }
  // The messages that FI_CLAIM has reserved, by the context that claimed each.
  boost::unordered_flat_map<void*, front::Message>& claims() { return claims_; }

  // It is enabled, and its mutex does nothing.
  bool lockless() const { return lockless_; }
  void check_enabled() const {
    if (!enabled_) refuse(FI_EOPBADSTATE, "the endpoint has not been enabled");
  }
  bool is_connected_type() const { return connection_.has_value(); }
  bool directs(fi_addr_t address) const { return address != FI_ADDR_UNSPEC && (caps_ & FI_DIRECTED_RECV) != 0; }
  std::size_t min_multi_receive() const { return min_multi_receive_; }
  // The peer of a transfer, after its fence if it has one.
  front::Peer destination(const Post& post);
  void progress() const {
    worker_.progress();
    domain_->access_counts().update();
  }

 private:
  void start();
  void enable();
  Connection& connection();

  // What the small-message paths touch comes first.
  bool lockless_ = false;
  bool enabled_ = false;
  const std::uint64_t caps_;
  front::Endpoint core_;
  front::Worker worker_;
  PeerMap peers_;
  Reporter reporter_;

  const Use<Domain> domain_;
  Use<EventQueue> events_;
  std::size_t min_multi_receive_ = 64;
  boost::unordered_flat_map<void*, front::Message> claims_;
  // In the reverse order of their destruction, since each needs those before it.
  Port port_;
  std::optional<Connection> connection_;
  front::Owned<front::Endpoint> own_core_;  // `core_`, unless that is its worker's first
  std::vector<Attachment> attachments_;
};

inline void check_injected(std::size_t size) {
  if (size > inject_size) refuse(FI_EMSGSIZE, "{} bytes cannot be injected; inject_size is {}", size, inject_size);
}

// Whether an injected transfer found the link, or the memory for copies, full. If so, it has left no trace.
inline bool must_retry(front::Posted posted, front::Peer peer) {
  if (posted.error == Errc::would_block) return true;
  // If the peer has failed, waiting would not help.
  if (posted.error != Errc::out_of_resources || !posted.request || peer.status().error != no_error) return false;
  posted.request.release();
  return true;
}

inline std::size_t total_size(Pieces pieces) { return Cursor(pieces).left(); }

inline ActiveEndpoint& endpoint_of(fid_ep* handle) { return behind<ActiveEndpoint>(handle); }

// Calls `transfer` with the endpoint, which must be enabled, under its lock, and lets no exception out.
template <auto Transfer, class... Args>
ssize_t locked(fid_ep* handle, const Args&... arguments) {
  return guarded([&] {
    ActiveEndpoint& endpoint = endpoint_of(handle);
    const Lock lock(endpoint.mutex);
    endpoint.check_enabled();
    return Transfer(endpoint, arguments...);
  });
}

extern fi_ops_msg message_table;
extern fi_ops_tagged tagged_table;
extern fi_ops_rma rma_table;
extern fi_ops_atomic atomic_table;

}  // namespace weft::provider
