// Implements RegistrationCache.
#include "rdma/registration_cache.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include "base/warn_once.hpp"

namespace weft::rdma {
namespace {

constexpr std::size_t most_entries = 65536;
constexpr Duration lately = 1s;
constexpr Duration pause_when_full = 100ms;
// Within a lease, neighbouring buffers for local use share a registration of this size.
constexpr std::uintptr_t leased_cell = std::uintptr_t{2} << 20;

Pages pages_of(Span bytes, std::uintptr_t unit = getpagesize()) {
  const auto start = reinterpret_cast<std::uintptr_t>(bytes.data());
  return {start / unit * unit, round_up(start + bytes.size(), unit)};
}

std::size_t size_of(Pages pages) { return pages.upper() - pages.lower(); }

Duration spared_by(const PinRequest& request) { return request.modest ? lately : Duration(); }

bool fits_locked_memory(std::size_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && size <= limit.rlim_cur;
}

void report_unpinned(const Log& log, std::size_t size, int error) noexcept try {
  static WarnOnce warn;
  if (error == ENOMEM && size <= physical_memory()) {
    warn(log,
         fmt::format("some memory cannot be pinned for RDMA, and is copied: the locked-memory limit (ulimit -l) is {}",
                     locked_memory_limit()));
  }
  log.debug("{} bytes cannot be pinned: {}", size, errno_text(error));
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it was only a report
}

}  // namespace

// Holds the mutex, and unpins what has been removed once it has let go.
class RegistrationCache::Lock {
 public:
  explicit Lock(RegistrationCache& cache) : cache_(cache) { cache_.mutex_.lock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    const auto removed = std::exchange(cache_.removed_, {});
    cache_.mutex_.unlock();
  }

 private:
  RegistrationCache& cache_;
};

RegistrationCache& RegistrationCache::of_process() {
  static std::atomic<RegistrationCache*> current = nullptr;
  RegistrationCache* found = current.load(std::memory_order_acquire);
  if (found != nullptr && found->generation_ == fork_generation()) return *found;
  std::unique_ptr<RegistrationCache> made(new RegistrationCache);
  made->inherited_ = found;
  return current.compare_exchange_strong(found, made.get(), std::memory_order_acq_rel) ? *made.release() : *found;
}

// ---- With the mutex

Pinner& RegistrationCache::pinner() {
  // Pages that the program has given back stay pinned until their entries go, so that does not wait for its next call.
  const auto tidy = [this] {
    const Lock lock(*this);
    if (watch_ != nullptr) watch_->catch_up();
  };
  if (pinner_ == nullptr) pinner_ = new Pinner(tidy);
  return *pinner_;
}

RegistrationCache::Entry* RegistrationCache::find(Shelf& shelf, Pages pages) {
  const auto later = shelf.upper_bound(pages.lower());
  if (later == shelf.begin()) return nullptr;
  Entry& entry = std::prev(later)->second;
  return entry.pages.upper() >= pages.upper() ? &entry : nullptr;
}

std::shared_ptr<MemoryRegion> RegistrationCache::use(Entry& entry) {
  entry.used = Clock::now();
  entry.unlink();
  by_use_.push_back(entry);
  return entry.region;
}

bool RegistrationCache::make_room(std::size_t size, std::size_t cap, Duration unused_for) {
  if (count_ == most_entries) remove_idle(1, unused_for, true);
  const auto excess = [&] { return std::max(bytes_ - leased_bytes_ + size, cap) - cap; };
  if (size != 0) remove_idle(excess(), unused_for, false);
  return count_ < most_entries && (size == 0 || excess() == 0);
}

void RegistrationCache::insert(Shelf& shelf, Entry entry) {
  const Pages pages = entry.pages;
  for (auto next = shelf.lower_bound(pages.lower());
       next != shelf.end() && next->second.pages.upper() <= pages.upper();) {
    remove((next++)->second);
  }
  Entry& added = shelf.emplace(pages.lower(), std::move(entry)).first->second;
  by_use_.push_back(added);
  ++count_;
  bytes_ += size_of(pages);
  if (added.lease != nullptr) leased_bytes_ += size_of(pages);
}

// Those who hold its registration may go on using it.
void RegistrationCache::remove(Entry& entry) noexcept {
  entry.unlink();
  --count_;
  bytes_ -= size_of(entry.pages);
  if (entry.lease != nullptr) leased_bytes_ -= size_of(entry.pages);
  removed_.insert(entry.shelf->extract(entry.pages.lower()));
}

void RegistrationCache::remove_overlapping(Pages pages) noexcept {
  for (auto& [key, shelf] : shelves_) {
    const auto later = shelf.lower_bound(pages.upper());
    while (later != shelf.begin() && std::prev(later)->second.pages.upper() > pages.lower()) {
      remove(std::prev(later)->second);
    }
  }
}

// Only the cache hands registrations out, so one that nobody else holds stays idle while the mutex is held.
std::size_t RegistrationCache::remove_idle(std::size_t bytes, Duration unused_for, bool leased_too) noexcept {
  const Time latest = Clock::now() - unused_for;
  std::size_t freed = 0;
  for (auto next = by_use_.begin(); freed < bytes && next != by_use_.end() && next->used <= latest;) {
    Entry& entry = *next++;
    if (entry.region.use_count() != 1 || (entry.lease != nullptr && !leased_too)) continue;
    freed += size_of(entry.pages);
    remove(entry);
  }
  return freed;
}

// Whoever lets go of a long one last leaves the unpinning to the pinner. Throws Error if there can be none.
std::shared_ptr<MemoryRegion> RegistrationCache::make(const PinRequest& request, Span memory, unsigned access) {
  if (memory.size() <= short_pin) return std::make_shared<MemoryRegion>(request.port, memory, access);
  const auto release = [this, &thread = pinner()](MemoryRegion* region) {
    std::unique_ptr<MemoryRegion> owner(region);
    if (generation_ != fork_generation() || !region->ready()) return;
    try {
      thread.post([doomed = std::shared_ptr<MemoryRegion>(std::move(owner))] {});
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it has been unpinned here instead
    }
  };
  return {new MemoryRegion(request.port, memory, access), release};
}

// ---- Without it

void RegistrationCache::start_watching() {
  const Lock lock(*this);
  if (watch_ != nullptr) return;
  // Otherwise libibverbs hides pinned pages from a forked child, which may need them once they have been reused.
  if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED) fail(Errc::unsupported, "fork() does not copy pinned pages");
  watch_ = new PageWatch([this](Pages changed) { remove_overlapping(changed); }, pinner().wake());
}

std::shared_ptr<MemoryRegion> RegistrationCache::find_or_pin(const PinRequest& request, Lease* lease, std::size_t cap) {
  if (lease != nullptr && !contains(lease->memory, request.bytes)) lease = nullptr;
  Pages pages = pages_of(request.bytes);
  if (lease == nullptr && size_of(pages) > cap) return nullptr;
  if (lease != nullptr && !lease->at_end) {
    lease->at_end = std::shared_ptr<void>(lease, [this, leased = pages_of(lease->memory), cap](const Lease* ended) {
      if (generation_ == fork_generation()) end_lease(ended, leased, cap);
    });
  }
  std::shared_ptr<MemoryRegion> region;
  bool watched = false;
  try {
    const Lock lock(*this);
    if (watch_ != nullptr) watch_->catch_up();
    const bool for_peer = (request.access & IBV_ACCESS_REMOTE_WRITE) != 0;
    Shelf& shelf = shelves_[{request.port.get(), request.access, for_peer && size_of(pages) > short_pin}];
    const auto is_useless = [&](const Entry& each) {
      return each.region->revoked() || (!each.watched && each.lease != nullptr && each.lease != lease);
    };
    Entry* entry = find(shelf, pages);
    for (; entry != nullptr && is_useless(*entry); entry = find(shelf, pages)) remove(*entry);
    if (entry != nullptr && !entry->watched) return use(*entry);
    if (entry == nullptr && request.modest && Clock::now() < full_until_.load()) return nullptr;
    const bool shares_cell = lease != nullptr && !for_peer;
    if (entry == nullptr && shares_cell) pages = pages_of(request.bytes, leased_cell) & pages_of(lease->memory);

    const PageWatch::Answer answer =
        watch_ != nullptr ? watch_->watch(pages, entry != nullptr) : PageWatch::Answer::unwatchable;
    watched = answer == PageWatch::Answer::watched;
    if (entry != nullptr) {
      entry = find(shelf, pages);  // a change may have been reported
      return watched && entry != nullptr && !entry->region->revoked() ? use(*entry) : nullptr;
    }
    const bool on_demand = !watched && lease == nullptr;
    if (answer == PageWatch::Answer::in_doubt || (on_demand && !request.on_demand)) return nullptr;
    if (!make_room(lease != nullptr ? 0 : size_of(pages), cap, spared_by(request))) {
      full_until_ = after(pause_when_full);
      return nullptr;
    }
    region = make(request, {reinterpret_cast<std::byte*>(pages.lower()), size_of(pages)},
                  request.access | (on_demand ? IBV_ACCESS_ON_DEMAND : 0));
    // It is shelved before it is pinned, so that a change meanwhile removes it.
    insert(shelf, {{}, region, &shelf, pages, watched, lease, Clock::now()});
  } catch (const Error&) {
    return nullptr;
  }
  return start(std::move(region), request, lease != nullptr && !watched);
}

bool RegistrationCache::seems_kept(const Port& port, unsigned access, Span bytes) {
  const Lock lock(*this);
  const auto shelf = shelves_.find({&port, access, false});
  const Entry* const entry = shelf != shelves_.end() ? find(shelf->second, pages_of(bytes)) : nullptr;
  return entry != nullptr && !entry->region->revoked();
}

std::shared_ptr<MemoryRegion> RegistrationCache::pin(const PinRequest& request) try {
  std::shared_ptr<MemoryRegion> region;
  {
    const Lock lock(*this);
    region = make(request, request.bytes, request.access);
  }
  return start(std::move(region), request, false);
} catch (const Error&) {
  return nullptr;
}

// Pins a region, now or in the background. With `may_be_constant`, it may do without write access.
std::shared_ptr<MemoryRegion> RegistrationCache::start(std::shared_ptr<MemoryRegion> region, const PinRequest& request,
                                                       bool may_be_constant) {
  const std::size_t size = region->memory().size();
  const auto job = [this, region, size, may_be_constant, on_demand = request.on_demand, spared = spared_by(request),
                    log = request.log] {
    // Pinning more than there is would end in the OOM killer.
    int error = size > physical_memory() ? ENOMEM : region->pin();
    if (error == ENOMEM && size <= physical_memory() && fits_locked_memory(size)) {
      while (error == ENOMEM && evict(size, spared)) error = region->pin();
    }
    const auto retry_with = [&](unsigned access) {
      region->set_access(access);
      if (region->pin() == 0) error = 0;
    };
    const unsigned access = region->access();
    if (error == EFAULT && may_be_constant && (access & IBV_ACCESS_REMOTE_WRITE) == 0) {
      retry_with(access & ~IBV_ACCESS_LOCAL_WRITE);
    }
    if (error != 0 && on_demand) retry_with(access | IBV_ACCESS_ON_DEMAND);
    if (error == 0) return;
    if (error == ENOMEM && size <= short_pin) full_until_ = after(pause_when_full);
    region->revoke();
    report_unpinned(log, size, error);
  };
  if (size <= short_pin) {
    job();
    return region->ready() ? region : nullptr;
  }
  try {
    pinner_.load()->post(job);
  } catch (const std::bad_alloc&) {
    region->revoke();
  }
  return region;
}

bool RegistrationCache::evict(std::size_t bytes, Duration unused_for) noexcept {
  decltype(removed_) evicted;
  {
    const Lock lock(*this);
    if (watch_ != nullptr) watch_->catch_up();
    remove_idle(bytes, unused_for, true);
    evicted.swap(removed_);
  }
  // The caller needs the locked memory now, so even long ones are not left to the pinner.
  for (const auto& [start, entry] : evicted) {
    if (entry.region.use_count() == 1) entry.region->revoke();
  }
  return !evicted.empty();
}

// What is watched can stay, as far as the cap allows. So a program may open a region around each message.
void RegistrationCache::end_lease(const Lease* lease, Pages pages, std::size_t cap) noexcept {
  const Lock lock(*this);
  for (auto& [key, shelf] : shelves_) {
    for (auto next = shelf.lower_bound(pages.lower()); next != shelf.end() && next->first < pages.upper();) {
      Entry& entry = (next++)->second;
      if (entry.lease != lease) continue;
      entry.lease = nullptr;
      leased_bytes_ -= size_of(entry.pages);
      if (!entry.watched || bytes_ - leased_bytes_ > cap) remove(entry);
    }
  }
}

std::size_t RegistrationCache::pinned_bytes() {
  const Lock lock(*this);
  return bytes_;
}

void RegistrationCache::forget(const Port& port) noexcept {
  const Lock lock(*this);
  for (auto next = shelves_.lower_bound({&port, 0, false});
       next != shelves_.end() && std::get<0>(next->first) == &port;) {
    while (!next->second.empty()) remove(next->second.begin()->second);
    next = shelves_.erase(next);
  }
}

}  // namespace weft::rdma
