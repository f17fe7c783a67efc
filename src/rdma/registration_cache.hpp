// Registers a program's memory, and keeps the buffers that may be used again. A process has one, since it has one
// address space and one locked-memory limit. Any thread may call it. Nothing is pinned or unpinned under its mutex.
//
// A stale entry would be silent corruption. So a buffer is kept only if a PageWatch covers it, a Lease vouches for it,
// or the device follows its pages by on-demand paging.
//
// Entries are never merged, since a window that slides over an array would then pin it again and again. They may
// overlap, but none on a shelf contains another. So their order by start is also their order by end.
#pragma once

#include <map>
#include <mutex>
#include <tuple>

#include "base/clock.hpp"
#include "base/list.hpp"
#include "rdma/memory_region.hpp"
#include "rdma/page_watch.hpp"
#include "rdma/pinner.hpp"

namespace weft::rdma {

struct PinRequest {
  const std::shared_ptr<Port>& port;
  Log log;
  Span bytes;
  unsigned access;
  bool on_demand = false;  // the device has on-demand paging for such access
  bool modest = false;     // a copy costs little, so it displaces nothing that has been used lately
};

// The results are null, or get no key, if the memory cannot be pinned. Calls may throw std::bad_alloc.
class RegistrationCache {
 public:
  // It is never destroyed. A forked child gets another.
  static RegistrationCache& of_process();

  // Makes the PageWatch, if there is none. Throws Error that says why there can be none.
  void start_watching();

  // A kept registration that holds the bytes. Null if they cannot be kept, or not within `cap` bytes for all buffers
  // without a lease.
  std::shared_ptr<MemoryRegion> find_or_pin(const PinRequest& request, Lease* lease, std::size_t cap);
  // Whether it has one for local use. That takes no system call, so the answer may be out of date.
  bool seems_kept(const Port& port, unsigned access, Span bytes);
  // A registration that is the caller's alone.
  std::shared_ptr<MemoryRegion> pin(const PinRequest& request);

  // Unpins what is not in use and has not been for `unused_for`, oldest first, until that has freed `bytes`. Returns
  // whether there was any.
  bool evict(std::size_t bytes, Duration unused_for = {}) noexcept;
  std::size_t pinned_bytes();
  void forget(const Port& port) noexcept;

 private:
  struct Entry;
  using Shelf = std::map<std::uintptr_t, Entry>;  // by start
  struct Entry : Hook<> {
    std::shared_ptr<MemoryRegion> region;
    Shelf* shelf;
    Pages pages;
    bool watched;
    const Lease* lease;  // under which it was made, while that lasts
    Time used;
  };
  class Lock;

  RegistrationCache() = default;

  Pinner& pinner();
  static Entry* find(Shelf& shelf, Pages pages);
  std::shared_ptr<MemoryRegion> use(Entry& entry);
  bool make_room(std::size_t size, std::size_t cap, Duration unused_for);
  void insert(Shelf& shelf, Entry entry);
  void remove(Entry& entry) noexcept;
  void end_lease(const Lease* lease, Pages pages, std::size_t cap) noexcept;
  void remove_overlapping(Pages pages) noexcept;
  std::size_t remove_idle(std::size_t bytes, Duration unused_for, bool leased_too) noexcept;

  std::shared_ptr<MemoryRegion> make(const PinRequest& request, Span memory, unsigned access);
  std::shared_ptr<MemoryRegion> start(std::shared_ptr<MemoryRegion> region, const PinRequest& request,
                                      bool may_be_constant);

  const std::uint32_t generation_ = fork_generation();
  RegistrationCache* inherited_ = nullptr;  // the parent process's, which cannot be destroyed here
  std::mutex mutex_;
  std::atomic<Pinner*> pinner_ = nullptr;  // these two are made when first needed
  PageWatch* watch_ = nullptr;
  // By port and access. Long receives have shelves of their own, since revoking a short one must not take long.
  std::map<std::tuple<const Port*, unsigned, bool>, Shelf> shelves_;
  std::atomic<Time> full_until_{};  // meanwhile nothing new is pinned for a modest request
  List<Entry> by_use_;              // oldest first
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
  std::size_t leased_bytes_ = 0;
  std::multimap<std::uintptr_t, Entry> removed_;  // to be unpinned once the mutex is free
};

// Calls `create`, which makes a verbs object that counts as locked memory, and again after evicting if that lacks any.
template <class Create>
auto with_locked_memory(Create create) {
  auto* const object = create();
  if (object != nullptr || errno != ENOMEM) return object;
  if (RegistrationCache::of_process().evict(SIZE_MAX)) return create();
  errno = ENOMEM;
  return object;
}

}  // namespace weft::rdma
