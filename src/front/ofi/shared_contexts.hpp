// Shared transmit and receive contexts. Every call needs the domain's mutex.
#pragma once

#include <array>
#include <list>
#include <vector>

#include "front/ofi/domain.hpp"
#include "front/ofi/handle.hpp"
#include "front/ofi/reporter.hpp"

namespace weft::provider {

// Queues grow as needed, so there is nothing to share. It only tells an endpoint that it may borrow another's worker.
class SharedTransmitContext : public Object<fid_stx, FI_CLASS_STX_CTX> {
 public:
  SharedTransmitContext(Domain& owner, void* context);

  const Use<Domain> domain;
};

// It owns the receives that wait for a message at any of its endpoints. Those may be on different workers, so each
// message is first held at its own endpoint. The oldest receive that it suits is then posted there, and so is matched
// and reported as that endpoint's own.
class SharedReceiveContext : public Object<fid_ep, FI_CLASS_SRX_CTX> {
 public:
  SharedReceiveContext(Domain& owner, const fi_rx_attr* attributes, void* context);

  // An endpoint takes part from when it is enabled.
  void add(ActiveEndpoint& endpoint);
  void remove(ActiveEndpoint& endpoint);

  std::uint64_t default_flags() const { return defaults_.receive; }
  ssize_t receive(Space space, const fi_msg_tagged* message, std::uint64_t flags);
  ssize_t cancel(void* context);
  int control(int command, void* argument) { return command == FI_ENABLE ? 0 : defaults_.control(command, argument); }

  const Use<Domain> domain;

 private:
  struct Receive {
    Selector selector;
    std::vector<iovec> buffers;
    Post post;
  };
  // One endpoint's messages of one space.
  struct Source : Hook<> {  // in its space's `holding`, if it may have any
    Source(SharedReceiveContext& its_owner, ActiveEndpoint& its_endpoint, Space its_space)
        : owner(its_owner), endpoint(its_endpoint), space(its_space) {}
    ~Source();
    void on_arrival(front::Request finished);
    void watch();

    SharedReceiveContext& owner;
    ActiveEndpoint& endpoint;
    const Space space;
    front::Request next_arrival;
  };
  struct Queues {
    std::list<Receive> waiting;
    List<Source> holding;
  };

  Queues& queues(Space space) { return queues_[space == Space::tagged ? 0 : 1]; }
  void serve(Source& source);
  ssize_t probe(const Receive& receive);
  ActiveEndpoint& oldest_endpoint() const;

  DefaultFlags defaults_;
  std::array<Queues, 2> queues_;
  std::list<std::pair<ActiveEndpoint*, std::list<Source>>> members_;  // oldest first
};

}  // namespace weft::provider
