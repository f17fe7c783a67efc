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
  std::uint64_t data = 0;           // if `flags` has FI_REMOTE_CQ_DATA
  Counter* work_counter = nullptr;  // the completion_cntr, if `flags` has `deferred_work`
};

class Reporter {
 public:
  // The queue of one direction's calls.
  struct Direction {
    std::uint64_t forced = FI_COMPLETION;  // nothing under selective completion
    Use<CompletionQueue> queue;

    // Deferred work has to ask for its entry.
    std::uint64_t flags(std::uint64_t given) const { return (given & deferred_work) != 0 ? given : given | forced; }
  };

  // With `sources`, entries name their senders.
  explicit Reporter(PeerMap* sources) : sources_(sources) {}

  Direction& transmit() { return transmit_; }
  Direction& reception() { return reception_; }
  // fi_inject and its like report no success. Only a counter can tell how far they have come.
  std::uint64_t inject_flags(std::uint64_t defaults) const {
    return FI_INJECT | (sends_ ? defaults & remote_levels : 0);
  }

  // fi_ep_bind.
  void bind(CompletionQueue& queue, std::uint64_t flags);
  void bind(Counter& counter, std::uint64_t flags);
  // Whether a transfer's end can be reported anywhere.
  bool is_bound() const {
    return transmit_.queue || reception_.queue || sends_ || receives_ || reads_ || writes_ || remote_reads_ ||
           remote_writes_;
  }
  // For an endpoint that receives and is a target: becomes its sink.
  void start(front::Endpoint endpoint);
  // Cancels what is outstanding, and reports nothing more. If the worker `goes_on`, it must then make progress once.
  void stop(bool goes_on);

  // ---- Transfers. `kind` has the flags of their entries.

  [[gnu::always_inline]] void succeeded(const Post& post, std::uint64_t kind) {
    report_transmit(post.context, kind | (post.flags & own_flags), post.work_counter);
  }
  // For a request that goes to the sink already.
  [[gnu::always_inline]] Posting& note(front::Request request, const Post& post, std::uint64_t kind,
                                       std::size_t capacity = 0) {
    return outstanding_.add(request, post.context, kind | (post.flags & own_flags), capacity);
  }
  // Reports a post now if it is done, and else when it is. One that gave an error and no request throws.
  void track(front::Posted posted, const Post& post, std::uint64_t kind, std::size_t capacity = 0,
             std::unique_ptr<PostingExtras> extras = {});
  Outstanding& outstanding() { return outstanding_; }

  // ---- Entries that no request stands behind

  void report_arrival(const fi_cq_tagged_entry& entry, PeerRef from);
  // For a transfer that was accepted, but has been cancelled or refused before it could start.
  void report_unstarted(const Post& post, std::uint64_t kind, int error);
  bool counts_served() const { return endpoint_ && (remote_reads_ || remote_writes_); }
  // Adds what peers have read and written since the last call.
  void count_served();

 private:
  static const CallbackType sink;

  // What a Posting's flags have beside those of its entry.
  static constexpr std::uint64_t own_flags = FI_COMPLETION | deferred_work;

  [[gnu::always_inline]] void report_transmit(void* context, std::uint64_t flags, Counter* work_counter) {
    if ((flags & FI_COMPLETION) != 0 && transmit_.queue) transmit_.queue->push({context, flags & ~own_flags});
    count<&Counter::add>(flags, work_counter);
  }
  // Deferred work counts at its endpoint only if it has asked for an entry.
  template <auto Add>
  [[gnu::always_inline]] void count(std::uint64_t flags, Counter* work_counter) {
    Counter* const own = (flags & own_flags) != deferred_work ? counter_for(flags) : nullptr;
    if (own != nullptr) (own->*Add)(1);
    if (work_counter != nullptr && work_counter != own) (work_counter->*Add)(1);
  }
  Counter* counter_for(std::uint64_t flags) const {
    if ((flags & (FI_SEND | FI_RECV)) != 0) return ((flags & FI_SEND) != 0 ? sends_ : receives_).get();
    return ((flags & FI_READ) != 0 ? reads_ : writes_).get();
  }
  fi_addr_t source_of(PeerRef peer) const {
    return sources_ != nullptr && peer.slot != nullptr ? sources_->address_of(front::Peer(peer)) : FI_ADDR_NOTAVAIL;
  }
  bool report_quickly(front::Request request);
  void report(front::Request request);
  void report_message(const front::Outcome& outcome, const Posting& posting, void* buffer, std::size_t capacity);
  void report_received(const front::Outcome& outcome, const Posting& posting, void* buffer, fi_addr_t source);
  void report_failure(const front::Outcome& outcome, fi_cq_err_entry entry, Counter* work_counter);
  void report_error(fi_cq_err_entry entry, Counter* work_counter, std::string text, fi_addr_t source);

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
