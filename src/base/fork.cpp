// Owns the pthread_atfork() handlers and the process-wide lists of descriptors and actions that they work on.
#include "base/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <unordered_set>

namespace weft {
namespace {

std::atomic<std::uint32_t> generation = 0;

struct Registry {
  // Shared by ForkLocks, exclusive across fork().
  std::shared_mutex& fork() { return fork_lock.get(); }

  RenewableMutex<std::shared_mutex> fork_lock;
  std::mutex change;  // guards the two fields below
  std::unordered_set<int> descriptors;
  List<InForkedChild> actions;
};

Registry& registry();

void reset_in_child() {
  Registry& state = registry();
  state.fork_lock.renew();
  ++generation;
  for (const int fd : state.descriptors) close(fd);
  state.descriptors.clear();
  for (const InForkedChild& action : state.actions) action.run();
  state.actions.clear();
}

// Never destroyed: keepers may still run while the process exits.
Registry& registry() {
  static Registry* const instance = [] {
    auto state = std::make_unique<Registry>();
    on_fork([] { registry().fork().lock(); }, [] { registry().fork().unlock(); }, reset_in_child);
    return state.release();
  }();
  return *instance;
}

}  // namespace

std::uint32_t fork_generation() { return generation.load(std::memory_order_relaxed); }

void on_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  if (pthread_atfork(before, in_parent, in_child) != 0) throw std::bad_alloc();
}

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
