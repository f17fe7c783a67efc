// Active endpoints. Each is one engine: endpoint.cpp has its life and its completions, messages.cpp and access.cpp its
// transfers, and connections.cpp what a connected one adds.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <memory>
#include <optional>

#include "front/ofi/domain.hpp"
#include "front/ofi/events.hpp"
#include "front/ofi/port.hpp"

namespace weft::provider {

class Connection;

// The active messages that endpoints send each other. The values are part of the wire format.
enum class Handler : std::uint16_t { written, request, accept, reject, hello };

// What a transfer has beside its buffers. FI_COMPLETION in `flags` says that its success is to be reported.
struct Post {
  fi_addr_t peer;
  void* context;
  std::uint64_t flags;
  std::uint64_t data = 0;  // if `flags` has FI_REMOTE_CQ_DATA
};

// An atomic's remote words and local vectors.
struct AtomicRequest {
  std::uint64_t family;  // 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC
  fi_datatype type;
  fi_op operation;
  std::uint64_t offset;
  std::uint64_t key;
  std::span<const fi_ioc> operands{};
  std::span<const fi_ioc> results{};
  std::span<const fi_ioc> comparands{};
};

class ActiveEndpoint : public Object<fid_ep, FI_CLASS_EP> {
 public:
  // The flags of one direction's calls.
  struct Direction {
    std::uint64_t defaults = 0;            // op_flags
    std::uint64_t forced = FI_COMPLETION;  // nothing under selective completion
    Use<CompletionQueue> queue;

    std::uint64_t flags() const { return defaults | forced; }
    std::uint64_t flags(std::uint64_t given) const { return given | forced; }
  };

  ActiveEndpoint(Domain& domain, const fi_info& info, void* context);
  ~ActiveEndpoint();

  Engine& engine() const { return *port_.engine; }
  // fi_inject and its like report no success. Only a counter can tell how far they have come.
  std::uint64_t inject_flags() const { return FI_INJECT | (counters_[sends] ? transmit.defaults & remote_levels : 0); }

  // ---- endpoint.cpp

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);
  ssize_t cancel(void* context);
  int get_option(int level, int name, void* value, std::size_t* size);
  int set_option(int level, int name, const void* value, std::size_t size);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  void forget(const AddressVector& vector, fi_addr_t address);
  void count_accesses(std::uint64_t read, std::uint64_t written);

  // ---- messages.cpp

  // The fast paths, which are tried without the mutex. If they return false, nothing has happened.
  bool send_quickly(Space space, ConstSpan payload, std::uint64_t tag, Post post);
  bool receive_quickly(Selector selector, Span buffer, Post post);
  ssize_t send(Space space, Pieces payload, std::uint64_t tag, const Post& post);
  ssize_t receive(Selector selector, Pieces buffers, const Post& post);

  // ---- access.cpp

  ssize_t read(Pieces buffers, const fi_rma_iov& remote, const Post& post);
  ssize_t write(Pieces buffers, const fi_rma_iov& remote, const Post& post);
  ssize_t apply(const AtomicRequest& request, const Post& post);

  // ---- connections.cpp

  Connection& connection();  // refuses an endpoint that is not of FI_EP_MSG

  Direction transmit;
  Direction reception;

 private:
  friend class Connection;
  struct Scatter;

  // What a counter can be bound for.
  enum Counted : std::uint8_t { sends, receives, reads, writes, remote_reads, remote_writes, kinds };

  // In Operation::user.
  enum Field : std::uint8_t {
    context_field,
    flags_field,     // of its entry, and FI_COMPLETION if a success has one
    capacity_field,  // of a receive
  };

  static std::array<std::uint64_t, 3> fields_for(const Post& post, std::uint64_t kind, std::size_t capacity = 0) {
    return {reinterpret_cast<std::uintptr_t>(post.context), kind | (post.flags & FI_COMPLETION), capacity};
  }

  static const CallbackType transfer_listener;
  static const CallbackType receive_listener;
  static const CallbackType multi_listener;
  static const CallbackType scatter_listener;
  static const CallbackType active_listener;

  // Whoever drives the engine must also count what it served, or a sleeper on such a counter would not hear of it.
  void progress() const {
    engine().progress();
    domain_->count_accesses();
  }
  void enable();
  void check_enabled() const {
    if (!enabled_) refuse(FI_EOPBADSTATE, "the endpoint has not been enabled");
  }
  void bind_queue(CompletionQueue& queue, std::uint64_t flags);
  void bind_counter(Counter& counter, std::uint64_t flags);

  // These need a Scope. Only the first does nothing but look.
  Session* known_peer(fi_addr_t address) {
    address &= address_mask_;
    return address < peers_.size() && peers_[address].seat != nullptr ? &engine().resolve(peers_[address]) : nullptr;
  }
  Session& peer(fi_addr_t address);
  Session& destination(const Post& post);
  // Lets the operation run on, to be reported with `kind` for flags. Null has succeeded already.
  void track(Operation* operation, const Post& post, std::uint64_t kind);
  bool cancel_transfers(void* context);  // all of them, if that is null

  // These must have no Scope.
  fi_addr_t source_of(PeerRef peer) { return (caps_ & FI_SOURCE) != 0 ? find_source(peer) : FI_ADDR_NOTAVAIL; }
  fi_addr_t find_source(PeerRef peer);
  fi_addr_t address_of(PeerRef peer);
  void transferred(const Operation& operation);
  void received(const Operation& operation, std::size_t capacity, void* buffer);
  void report_receive(const Operation& operation, void* buffer, fi_addr_t source);
  void released(const Operation& whole);
  void failed(const Operation& operation, fi_cq_err_entry entry);
  void on_active(const Operation& event);

  [[gnu::always_inline]] void succeeded(void* context, std::uint64_t flags) {
    if ((flags & FI_COMPLETION) != 0 && transmit.queue) transmit.queue->push({context, flags & ~FI_COMPLETION});
    if (const Use<Counter>& counter = counter_for(flags)) counter->add(1);
  }
  const Use<Counter>& counter_for(std::uint64_t flags) const {
    if ((flags & (FI_SEND | FI_RECV)) != 0) return counters_[(flags & FI_SEND) != 0 ? sends : receives];
    return counters_[(flags & FI_READ) != 0 ? reads : writes];
  }

  bool directs(fi_addr_t address) const { return address != FI_ADDR_UNSPEC && (caps_ & FI_DIRECTED_RECV) != 0; }
  bool send_now(Space space, ConstSpan payload, std::uint64_t tag, Post post);  // needs a Scope
  ssize_t send_slowly(Space space, Pieces payload, std::uint64_t tag, const Post& post);
  void peek(Selector selector, const Post& post);
  void take_claimed(Pieces buffers, const Post& post);
  void report_found(const fi_cq_tagged_entry& entry, PeerRef from, const Post& post);
  void select_source(Selector& selector, fi_addr_t address);
  void await(Operation& receive, Pieces buffers, const Post& post);

  // What the small-message paths touch comes first.
  std::vector<PeerRef> peers_;  // by address, once used; a connected endpoint's one peer is at 0
  const fi_addr_t address_mask_;
  Port port_;
  bool enabled_ = false;
  bool lockless_ = false;  // enabled, and its mutex does nothing
  const std::uint64_t caps_;
  std::array<Use<Counter>, kinds> counters_;

  const Use<Domain> domain_;
  Use<AddressVector> addresses_;
  Use<EventQueue> events_;
  std::size_t min_multi_receive_ = 64;
  boost::unordered_flat_map<std::uint64_t, fi_addr_t> sources_;  // by the peer's id
  boost::unordered_flat_map<void*, Arrival*> claims_;            // by the context that claimed it
  std::unique_ptr<Connection> connection_;
};

// Has `listener` called when the operation has finished, and lets go of it. Needs a Scope.
inline void follow(Operation& operation, const CallbackType& listener, void* context) {
  Hub& hub = operation.hub;
  hub.listen(operation, {&listener, context});
  hub.abandon(operation);
}

[[gnu::always_inline]] inline void ActiveEndpoint::track(Operation* operation, const Post& post, std::uint64_t kind) {
  if (operation == nullptr) return succeeded(post.context, kind | (post.flags & FI_COMPLETION));
  operation->user = fields_for(post, kind);
  follow(*operation, transfer_listener, this);
}

// Whether an injected transfer found the memory for copies full. If so, it has left no trace. Needs a Scope.
inline bool lacked_memory(Operation* operation) {
  if (operation == nullptr || operation->error != Errc::out_of_resources) return false;
  if (operation->hub.resolve(operation->peer).error() != no_error) return false;  // then waiting would not help
  operation->hub.release(*operation);
  return true;
}

inline void check_injected(std::size_t size) {
  if (size > inject_size) refuse(FI_EMSGSIZE, "{} bytes cannot be injected; inject_size is {}", size, inject_size);
}

inline std::size_t total_size(Pieces pieces) { return Cursor(pieces).left(); }

inline ActiveEndpoint& endpoint_of(fid_ep* handle) { return behind<ActiveEndpoint>(handle); }

// FI_OPT_CM_DATA_SIZE and other sizes, for fi_getopt.
int write_option(std::size_t option, void* value, std::size_t* size);

extern fi_ops_msg message_table;
extern fi_ops_tagged tagged_table;
extern fi_ops_rma rma_table;
extern fi_ops_atomic atomic_table;
extern fi_ops_cm connection_table;

}  // namespace weft::provider
