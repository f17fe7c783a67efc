// The transfers of one endpoint that have not been reported yet, so that fi_cancel can find them by their context. It
// owns only their links; each record lies in the user area of its request. Every call needs the domain's mutex.
#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <vector>

#include "base/chain.hpp"
#include "base/list.hpp"
#include "core/front.hpp"
#include "front/ofi/completions.hpp"

namespace weft::provider {

// What few transfers need.
struct PostingExtras {
  // An atomic's former values, on their way to several buffers.
  Buffer values{};
  std::vector<iovec> pieces{};
  Use<Counter> work_counter{};  // as in Post
};

// What the provider keeps with each request.
struct Posting : Hook<> {
  Posting(void* its_context, std::uint64_t its_flags, std::size_t its_capacity)
      : context(its_context), flags(its_flags), capacity(its_capacity) {}

  static Posting& of(front::Request request) { return *static_cast<Posting*>(request.user_area()); }

  Counter* work_counter() const { return extras ? extras->work_counter.get() : nullptr; }

  void* context;
  std::uint64_t flags;   // libfabric's, for this transfer: its kind, and FI_COMPLETION if a success is to be reported
  std::size_t capacity;  // of a receive
  std::unique_ptr<PostingExtras> extras;
  Chain<Posting> same_context{};  // empty unless it is in the index
};

class Outstanding {
 public:
  Outstanding() = default;
  Outstanding(const Outstanding&) = delete;
  Outstanding& operator=(const Outstanding&) = delete;
  ~Outstanding() { clear(); }

  [[gnu::always_inline]] Posting& add(front::Request request, void* context, std::uint64_t flags,
                                      std::size_t capacity) {
    Posting& posting = *new (request.user_area()) Posting(context, flags, capacity);
    fresh_.push_back(posting);
    return posting;
  }
  [[gnu::always_inline]] void remove(Posting& posting) {
    if (posting.same_context.next != nullptr) [[unlikely]] {
      unindex(posting);
    }
    posting.~Posting();
  }

  // Cancels the oldest with that context that can be. A transfer is indexed only when a search passes over it, so
  // posting pays nothing, and no transfer is passed over twice.
  bool cancel(void* context);
  void cancel_all();
  // For a worker that goes on: those that are left no longer go to their callback.
  void silence_all();
  // Forgets them all. That must come before their worker closes.
  void clear();

 private:
  void unindex(Posting& posting);

  List<Posting> fresh_;  // no search has reached them, and they are younger than all in `older_`
  List<Posting> older_;
  boost::unordered_flat_map<void*, Posting*> index_;
};

}  // namespace weft::provider
