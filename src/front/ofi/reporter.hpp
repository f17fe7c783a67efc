// Turns one endpoint's finished requests into entries of its completion queues, and counts on its counters. It owns the
// endpoint's bindings to those, and the records of its transfers. Every call needs the domain's mutex.
#pragma once

#include <array>

#include "front/ofi/completions.hpp"
#include "front/ofi/info.hpp"
#include "front/ofi/outstanding.hpp"
#include "front/ofi/peer_map.hpp"

namespace weft::provider {

// What a transfer has beside its buffers. FI_COMPLETION in `flags` says that its success is to be reported.
struct Post {
  fi_addr_t peer;
  void* context;
  std::uint64_t flags;
  std::uint64_t data = 0;  // if `flags` has FI_REMOTE_CQ_DATA
};

class Reporter {
 public:
  // The flags and the queue of one direction's calls.
  struct Direction {
    std::uint64_t defaults = 0;            // op_flags
    std::uint64_t forced = FI_COMPLETION;  // nothing under selective completion
    Use<CompletionQueue> queue;

    std::uint64_t flags() const { return defaults | forced; }
    std::uint64_t flags(std::uint64_t given) const { return given | forced; }
  };

  // With `sources`, entries name their senders.
  explicit Reporter(PeerMap* sources) : sources_(sources) {}

  Direction& transmit() { return transmit_; }
  Direction& reception() { return reception_; }
  // fi_inject and its like report no success. Only a counter can tell how far they have come.
  std::uint64_t inject_flags() const { return FI_INJECT | (sends_ ? transmit_.defaults & remote_levels : 0); }

  // fi_ep_bind.
  void bind(CompletionQueue& queue, std::uint64_t flags);
  void bind(Counter& counter, std::uint64_t flags);
  // Becomes the endpoint's sink.
  void start(front::Endpoint endpoint);
  // Cancels what is outstanding, and reports nothing more.
  void stop();

  // ---- Transfers. `kind` has the flags of their entries.

  [[gnu::always_inline]] void succeeded(const Post& post, std::uint64_t kind) {
    report_transmit(post.context, kind | (post.flags & FI_COMPLETION));
  }
  // For a request that goes to the sink already.
  [[gnu::always_inline]] Posting& note(front::Request request, const Post& post, std::uint64_t kind,
                                       std::size_t capacity = 0) {
    return outstanding_.add(request, post.context, kind | (post.flags & FI_COMPLETION), capacity);
  }
  // Reports a post now if it is done, and else when it is. One that gave an error and no request throws.
  void track(front::Posted posted, const Post& post, std::uint64_t kind, std::size_t capacity = 0);
  Outstanding& outstanding() { return outstanding_; }

  // ---- Entries that no request stands behind

  void report_arrival(const fi_cq_tagged_entry& entry, PeerRef from);
  bool counts_served() const { return remote_reads_ || remote_writes_; }
  // Adds what peers have read and written since the last call.
  void count_served();

 private:
  static const CallbackType sink;

  [[gnu::always_inline]] void report_transmit(void* context, std::uint64_t flags) {
    if ((flags & FI_COMPLETION) != 0 && transmit_.queue) transmit_.queue->push({context, flags & ~FI_COMPLETION});
    if (Counter* const counter = counter_for(flags)) counter->add(1);
  }
  Counter* counter_for(std::uint64_t flags) const {
    if ((flags & (FI_SEND | FI_RECV)) != 0) return ((flags & FI_SEND) != 0 ? sends_ : receives_).get();
    return ((flags & FI_READ) != 0 ? reads_ : writes_).get();
  }
  fi_addr_t source_of(PeerRef peer) const {
    return sources_ != nullptr ? sources_->address_of(front::Peer(peer)) : FI_ADDR_NOTAVAIL;
  }
  bool report_quickly(front::Request request);
  void report(front::Request request);
  void report_message(const front::Outcome& outcome, const Posting& posting, void* buffer, std::size_t capacity);
  void report_received(const front::Outcome& outcome, const Posting& posting, void* buffer, fi_addr_t source);
  void report_failure(const front::Outcome& outcome, fi_cq_err_entry entry);

  Direction transmit_;
  Direction reception_;
  Use<Counter> sends_, receives_, reads_, writes_, remote_reads_, remote_writes_;
  PeerMap* const sources_;
  bool stopped_ = false;
  Outstanding outstanding_;
  front::Endpoint endpoint_;
  front::Endpoint::Served counted_{};
};

}  // namespace weft::provider
