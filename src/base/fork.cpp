// Owns the pthread_atfork() handlers and the process-wide lists of descriptors and actions that they work on.
#include "base/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <forward_list>
#include <mutex>
#include <shared_mutex>
#include <unordered_set>

namespace weft {
namespace {

std::atomic<std::uint32_t> generation = 0;

struct Registry {
  // Shared by ForkLocks, exclusive across fork().
  std::shared_mutex& fork() { return fork_locks.front(); }

  std::forward_list<std::shared_mutex> fork_locks{1};  // this process's, then those of its ancestors
  std::mutex change;                                   // guards the two fields below
  std::unordered_set<int> descriptors;
  List<InForkedChild> actions;
};

Registry& registry();

void in_child() {
  Registry& state = registry();
  // The inherited lock is held by a thread of the parent, so the child replaces it instead of unlocking it. The new one
  // needs another address, or ThreadSanitizer would consider it still held.
  state.fork_locks.emplace_front();
  ++generation;
  for (const int fd : state.descriptors) close(fd);
  state.descriptors.clear();
  for (const InForkedChild& action : state.actions) action.run();
  state.actions.clear();
}

// Never destroyed: keepers may still run while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    auto* const state = new Registry;
    pthread_atfork([] { registry().fork().lock(); }, [] { registry().fork().unlock(); }, in_child);
    return state;
  }();
  return *instance;
}

}  // namespace

std::uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

ForkLock::ForkLock() { registry().fork().lock_shared(); }
ForkLock::~ForkLock() { registry().fork().unlock_shared(); }

InForkedChild::InForkedChild(std::function<void()> action) : action_(std::move(action)) {
  const ForkLock no_fork;
  const std::lock_guard lock(registry().change);
  registry().actions.push_back(*this);
}

InForkedChild::~InForkedChild() {
  const ForkLock no_fork;
  const std::lock_guard lock(registry().change);
  unlink();
}

void close_in_forked_child(int fd, bool close) {
  const std::lock_guard lock(registry().change);
  if (close) {
    registry().descriptors.insert(fd);
  } else {
    registry().descriptors.erase(fd);
  }
}

}  // namespace weft
