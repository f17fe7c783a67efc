// Shared transmit and receive contexts. Every call needs the domain's mutex.
#pragma once

#include <array>
#include <list>
#include <vector>

#include "front/ofi/domain.hpp"
#include "front/ofi/handle.hpp"
#include "front/ofi/reporter.hpp"

namespace weft::provider {

// It owns one worker for those of its endpoints that need no address of their own.
class SharedTransmitContext : public Object<fid_stx, FI_CLASS_STX_CTX> {
 public:
  SharedTransmitContext(Domain& owner, void* context);

  // The first caller's port decides where it listens.
  const SharedWorker& worker(const Port& port);

  const Use<Domain> domain;

 private:
  SharedWorker worker_;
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
  using Receives = std::list<Receive>;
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
    Receives waiting;
    List<Source> holding;
  };

  Queues& queues(Space space) { return queues_[space == Space::tagged ? 0 : 1]; }
  static bool suits(ActiveEndpoint& endpoint, const Receive& receive);
  void post_at(ActiveEndpoint& endpoint, Receives::iterator receive);
  void serve(Source& source);
  void on_peer(front::Request event);
  void fail_receives_from_the_dead();
  ActiveEndpoint* where_source_has_failed(const Receive& receive) const;
  ssize_t probe(const Receive& receive);
  bool has_spare_message(std::list<Source>& sources, const Receive& peek);
  ActiveEndpoint& oldest_endpoint() const;

  DefaultFlags defaults_;
  std::array<Queues, 2> queues_;
  std::list<std::pair<ActiveEndpoint*, std::list<Source>>> members_;  // oldest first
};

}  // namespace weft::provider
