// The operations that wait for a counter: those posted with FI_TRIGGER, and deferred work. It owns them until they
// start or are cancelled. Every call needs the mutex of their domains.
#pragma once

#include <rdma/fi_trigger.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "front/ofi/object.hpp"

namespace weft::provider {

class ActiveEndpoint;
class Counter;
class Domain;
struct Post;

// The provider's own flag on a transfer that is deferred work.
inline constexpr std::uint64_t deferred_work = 1ULL << 62;

class Triggers {
 public:
  struct Deferred {
    Use<Counter> counter{};  // that it waits for
    std::uint64_t threshold = 0;
    std::function<void()> start{};  // it reports its own failure
    const fi_deferred_work* work = nullptr;
    Use<Counter> changed_counter{};  // that deferred work adds to, or sets
    // These three are of a transfer. `kind` has the flags of its entry.
    ActiveEndpoint* endpoint = nullptr;
    void* context = nullptr;
    std::uint64_t kind = 0;
  };

  Triggers();
  ~Triggers();

  void add(Deferred operation);
  // Those of one counter start in the order of their thresholds, and then of their posting. Returns whether any did.
  bool start_due() { return !waiting_.empty() && start_all_due(); }
  // These take out the first, or all, that `chosen` picks.
  using Choice = std::function<bool(const Deferred&)>;
  std::optional<Deferred> take(const Choice& chosen);
  void drop(const Choice& chosen);

 private:
  bool start_all_due();

  // By their counter and by whether its errors count, as they do for deferred work; then by threshold. No queue is
  // empty.
  std::map<std::pair<const Counter*, bool>, std::multimap<std::uint64_t, Deferred>> waiting_;
  bool starting_ = false;  // an operation that starts may drive a worker, and so lead here again
};

// Has `start` called when the trigger of that post is due, with the post that the transfer then has.
void defer(ActiveEndpoint& endpoint, const Post& post, std::uint64_t kind, std::function<ssize_t(const Post&)> start);

// fi_control on a domain, for FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK. It takes the mutex itself.
int control_work(Domain& domain, int command, void* argument);

}  // namespace weft::provider
