#include "sockets/epoll_set.hpp"

#include <sys/eventfd.h>

#include "sockets/registrations.hpp"

namespace weft::sockets {
namespace {

constexpr std::uint32_t input_events = EPOLLIN | EPOLLRDNORM;
constexpr std::uint32_t output_events = EPOLLOUT | EPOLLWRNORM;
// No pointer has this value.
constexpr std::uint64_t bell_data = 0xa5c3'7765'6674'626c;
constexpr std::uint64_t never_reported = ~std::uint64_t{0};
// A hot watch cools after this long without bytes in its ring, which keeps scans short.
constexpr Nanoseconds longest_idleness = 10ms;

bool is_oneshot(const Watch& watch) { return (watch.event.events & EPOLLONESHOT) != 0; }

bool has_news(const Watch& watch, Inbound ring, Inbound::Unread unread) {
  return ring.has_input(unread) && watch.armed &&
         ((watch.event.events & EPOLLET) == 0 || unread.end() != watch.reported);
}

Inbound ring_of(const Watch& watch) { return watch.connection->its_rings().in(); }

Watch* watch_of(Connection& connection, const Slot<EpollSet>* set, int fd) {
  for (Watch& watch : connection.watches()) {
    if (watch.set == set && watch.fd == fd) return &watch;
  }
  return nullptr;
}

}  // namespace

// Holds the mutex, and afterwards rings or silences the bell if that has become necessary.
class EpollSet::Change {
 public:
  explicit Change(EpollSet& set) : set_(set) { set_.mutex_.lock(); }
  Change(const Change&) = delete;
  Change& operator=(const Change&) = delete;
  ~Change() {
    const bool bell_is_wrong = set_.bell_is_wrong();
    set_.mutex_.unlock();
    if (bell_is_wrong) set_.update_bell();
  }

 private:
  EpollSet& set_;
};

// One call of wait(), as wait_on() wants it.
class EpollSet::Waiter {
 public:
  Waiter(EpollSet& set, int fd, std::span<epoll_event> events, Call call)
      : set_(set), fd_(fd), events_(events), call_(call) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { --set_.waiters_; }

  Outlook outlook() {
    const std::lock_guard lock(set_.mutex_);
    if (!std::exchange(has_begun_, true)) ++set_.waiters_;
    set_.finish_removals();
    turn_ = set_.turn_;
    return set_.outlook(ready_);
  }
  bool shut() {
    const std::lock_guard lock(set_.mutex_);
    ++set_.sleepers_;
    for (Watch& watch : set_.listed_) set_.shut(watch);
    return set_.outlook(ready_) != Outlook::ready;
  }
  void unshut(bool open) {
    const Change change(set_);
    --set_.sleepers_;
    const bool may_warm = open && set_.sleepers_ == 0 && !set_.exposed_;
    for (auto next = set_.listed_.begin(); next != set_.listed_.end();) {
      Watch& watch = *next++;
      if (is_oneshot(watch)) continue;
      if (may_warm) {
        set_.unshut(watch);
      } else if (watch.hold != Hold::none && !ring_of(watch).has_input()) {
        watch.unlink();
      }
    }
  }
  int collect(Limit limit, const sigset_t* mask) {
    // The rings get up to half of the room, or every other turn of a single place.
    const std::size_t room = events_.size() - std::min(ready_, (events_.size() + turn_ % 2) / 2);
    const int count = room == 0 ? 0 : call_(fd_, events_.first(room), limit, mask);
    if (count < 0) return count;
    const Change change(set_);
    return static_cast<int>(set_.merge(events_, count));
  }

 private:
  EpollSet& set_;
  int fd_;
  std::span<epoll_event> events_;
  Call call_;
  std::size_t ready_ = 0;
  unsigned turn_ = 0;
  bool has_begun_ = false;
};

template <class Visit>
void EpollSet::for_each_watch(Visit visit) {
  table.for_each<Connection>([&](int /*fd*/, Connection& connection) {
    for (Watch& watch : connection.watches()) {
      const auto is_mine = [&] {
        const Slot<EpollSet>* const slot = watch.set;
        return slot != nullptr && &*slot->object == this;
      };
      if (!is_mine()) continue;
      const std::lock_guard lock(mutex_);
      if (is_mine()) visit(watch);
    }
  });
}

EpollSet::~EpollSet() {
  for_each_watch([&](Watch& watch) { detach(watch); });
  note_ringing(false);
}

int EpollSet::wait(const Ref<EpollSet>& set, int fd, std::span<epoll_event> events, Limit limit, const sigset_t* mask,
                   Call call) {
  const Interruption interruption;
  claim(set, fd);
  check_bells();
  Waiter waiter(*set, fd, events, call);
  return wait_on(waiter, Deadline(limit), mask, interruption);
}

int EpollSet::control(const Ref<EpollSet>& set, int set_fd, int operation, int fd, epoll_event* event,
                      Connection& connection) {
  claim(set, set_fd);
  if (operation != EPOLL_CTL_DEL) {
    connection.note_wait();
    // Threads that share a set rely on its firing once, which two sources of events could not always ensure.
    if (event != nullptr && (event->events & EPOLLONESHOT) != 0) connection.pin(incoming, Reason::oneshot);
    const auto is_taken = [](const Watch& watch) { return watch.set != nullptr; };
    if (std::ranges::all_of(connection.watches(), is_taken)) tidy(connection);
  }
  {
    const Change change(*set);
    Watch* watch = watch_of(connection, set.slot(), fd);
    if (watch != nullptr && set->spares_call(*watch, set_fd, operation, event)) return 0;
    if (watch != nullptr && watch->removed) {
      const bool is_readded = operation == EPOLL_CTL_ADD && event != nullptr && (event->events & EPOLLEXCLUSIVE) == 0;
      if (is_readded) operation = EPOLL_CTL_MOD;
      if (!is_readded) set->finish_removal(*std::exchange(watch, nullptr));
    }
    if (const int result = real::epoll_ctl(set_fd, operation, fd, event); result != 0) return result;
    if (set->record(watch, set.slot(), connection, fd, operation == EPOLL_CTL_DEL ? nullptr : event)) return 0;
  }
  connection.abandon(fd, Reason::many_sets);
  return 0;
}

// Many event loops remove and add a socket for each request, which costs far more than a ring's read and write.
bool EpollSet::spares_call(Watch& watch, int set_fd, int operation, const epoll_event* event) {
  if (watch.removed || is_shared_ || (watch.event.events & (EPOLLEXCLUSIVE | EPOLLONESHOT)) != 0 ||
      watch.connection->rings() == nullptr) {
    return false;
  }
  if (operation == EPOLL_CTL_MOD) {
    return event != nullptr && (event->events & EPOLLET) == 0 && event->events == watch.event.events &&
           event->data.u64 == watch.event.data.u64;
  }
  if (operation != EPOLL_CTL_DEL || waiters_ != 0) return false;
  watch.event.events = 0;
  place(watch);
  watch.removed = true;
  removed_.push_back(watch);
  removed_from_ = set_fd;
  return true;
}

void EpollSet::finish_removal(Watch& watch) {
  sys(SYS_epoll_ctl, removed_from_, EPOLL_CTL_DEL, watch.fd, nullptr);
  detach(watch);
}

void EpollSet::finish_removals() {
  while (!removed_.empty()) finish_removal(removed_.front());
}

void EpollSet::share() {
  const std::lock_guard lock(mutex_);
  finish_removals();
  is_shared_ = true;
}

bool EpollSet::record(Watch* watch, Slot<EpollSet>* self, Connection& connection, int fd, const epoll_event* event) {
  for (Watch& spare : connection.watches()) {
    Slot<EpollSet>* nobody = nullptr;
    if (watch == nullptr && event != nullptr && spare.set.compare_exchange_strong(nobody, self)) watch = &spare;
  }
  if (watch == nullptr) return event == nullptr;
  watch->connection = &connection;
  watch->fd = fd;
  // If another thread has closed the socket meanwhile, its tidy() may have come too early.
  if (event == nullptr || connection.is_closed()) {
    detach(*watch);
    return true;
  }
  if (std::exchange(watch->removed, false)) watch->unlink();
  watch->event = *event;
  watch->armed = true;
  watch->reported = never_reported;
  place(*watch);
  return true;
}

void EpollSet::expose(const Ref<EpollSet>& set, int fd) {
  claim(set, fd);
  check_bells();
  if (set->exposed_) return;
  set->share();
  const Change change(*set);
  for (Watch& watch : set->listed_) set->shut(watch);
  set->exposed_ = true;
}

void EpollSet::reconsider(Watch& watch) {
  Slot<EpollSet>* const slot = watch.set;
  const Ref<EpollSet> set = slot != nullptr ? Ref<EpollSet>::acquire(slot) : Ref<EpollSet>();
  if (!set) return;
  const Change change(*set);
  if (watch.set == slot && !watch.removed && !is_oneshot(watch)) set->place(watch);
}

void EpollSet::tidy(Connection& connection) {
  // No set is destroyed under this lock.
  const process::Lock process_lock;
  for (Watch& watch : connection.watches()) {
    Slot<EpollSet>* const slot = watch.set;
    if (slot == nullptr) continue;
    EpollSet& set = *slot->object;
    const Change change(set);
    if (watch.set == slot && watch.removed) set.finish_removal(watch);
    if (watch.set == slot && connection.is_closed()) set.detach(watch);
  }
}

// ---- Watches

void EpollSet::shut(Watch& watch) {
  if (watch.hold == Hold::none) watch.hold = watch.connection->hold();
}

void EpollSet::unshut(Watch& watch) {
  if (watch.hold == Hold::none) return;
  watch.connection->release(watch.hold.exchange(Hold::none));
  watch.connection->invite(-1);
}

void EpollSet::detach(Watch& watch) {
  watch.unlink();
  watch.removed = false;
  if (watch.hold != Hold::none) watch.connection->release(watch.hold.exchange(Hold::none));
  watch.set = nullptr;
}

void EpollSet::place(Watch& watch) {
  const Rings* const rings = watch.connection->rings();
  if ((watch.event.events & input_events) == 0) {
    watch.unlink();
    return unshut(watch);
  }
  const bool is_hot =
      rings != nullptr && rings->is_linked() && (rings->ledger().pinned & incoming) == 0 && sleepers_ == 0 && !exposed_;
  if (is_hot) {
    unshut(watch);
  } else {
    shut(watch);
  }
  // The rings may have come just before the hold.
  if (!is_hot && (watch.hold == Hold::early || !ring_of(watch).has_input())) return watch.unlink();
  if (watch.is_linked()) return;
  watch.seen = never_reported;
  listed_.push_back(watch);
}

Outlook EpollSet::outlook(std::size_t& ready) const {
  ready = 0;
  bool any_open = false;
  for (const Watch& watch : listed_) {
    const Inbound ring = ring_of(watch);
    ready += has_news(watch, ring, ring.unread()) ? 1 : 0;
    any_open = any_open || ring.gate().is_open();
  }
  return ready != 0 ? Outlook::ready : any_open ? Outlook::quiet : Outlook::shut;
}

// The kernel has put `count` events at the start of `room`. Only their data says whose they are.
std::size_t EpollSet::merge(std::span<epoll_event> room, std::size_t count) {
  std::span<epoll_event> kernels = room.first(count);
  const auto find = [&](std::uint64_t data) {
    return std::ranges::find_if(kernels, [&](const epoll_event& event) { return event.data.u64 == data; });
  };
  const auto drop = [&](auto event) {
    std::move(event + 1, room.begin() + static_cast<std::ptrdiff_t>(count--), event);
    kernels = kernels.first(kernels.size() - 1);
  };
  // Each process that has the set may ring.
  while (find(bell_data) != kernels.end()) drop(find(bell_data));
  if (listed_.empty()) return count;

  ++turn_;
  const Nanoseconds time = now(CLOCK_MONOTONIC_COARSE);
  Watch* first_left_out = nullptr;
  for (auto next = listed_.begin(); next != listed_.end();) {
    Watch& watch = *next++;
    const Inbound ring = ring_of(watch);
    const Inbound::Unread unread = ring.unread();
    if (std::exchange(watch.seen, unread.end()) != unread.end()) watch.seen_at = time;
    if (!ring.has_input(unread) && !is_oneshot(watch)) {
      if (time - watch.seen_at <= longest_idleness) continue;
      shut(watch);
      if (!ring.has_input()) watch.unlink();
      continue;
    }
    const auto same = find(watch.event.data.u64);
    const std::uint32_t input = ring.has_input(unread) ? watch.event.events & input_events : 0;
    if (same != kernels.end() && !watch.armed) {
      drop(same);
      continue;
    }
    if (same != kernels.end()) {
      same->events |= input;
    } else if (!has_news(watch, ring, unread)) {
      continue;
    } else if (count == room.size()) {
      if (first_left_out == nullptr) first_left_out = &watch;
      continue;
    } else {
      // An edge comes with all of the socket's state.
      const std::uint32_t wants_output = (watch.event.events & EPOLLET) != 0 ? watch.event.events & output_events : 0;
      const bool has_room = wants_output != 0 && watch.connection->its_rings().tcp_is_drained();
      room[count++] = {input | (has_room ? wants_output : 0), watch.event.data};
    }
    ring.promise(unread);
    watch.reported = unread.end();
    watch.armed = !is_oneshot(watch);
  }
  if (first_left_out != nullptr)
    listed_.splice(listed_.end(), listed_, listed_.begin(), listed_.iterator_to(*first_left_out));
  return count;
}

// ---- The bell

bool EpollSet::bell_is_wrong() const {
  std::size_t ready = 0;
  return ringing_ != ((sleepers_ != 0 || exposed_) && outlook(ready) == Outlook::ready);
}

// Another process may have read the bytes for which a bell rings, and a wait on an outer set would report that.
void EpollSet::check_bells() {
  if (bells_.load(std::memory_order_relaxed) == 0) return;
  table.for_each<EpollSet>([](int /*fd*/, EpollSet& set) { const Change change(set); });
}

void EpollSet::update_bell() {
  const process::Lock process_lock;
  int fd = -1;
  table.for_each<EpollSet>([&](int each, const EpollSet& set) { fd = &set == this ? each : fd; });
  const std::lock_guard lock(mutex_);
  if (!bell_is_wrong()) return;
  epoll_event event{EPOLLIN, {.u64 = bell_data}};
  if (ringing_) {
    sys(SYS_epoll_ctl, fd, EPOLL_CTL_DEL, bell_.get(), &event);
    bell_.close();
  } else if (bell_.keep(PlainFd(sys(SYS_eventfd2, 1, EFD_CLOEXEC)))) {
    sys(SYS_epoll_ctl, fd, EPOLL_CTL_ADD, bell_.get(), &event);
  }
  note_ringing(static_cast<bool>(bell_));
}

void EpollSet::note_ringing(bool ringing) { bells_ += (ringing ? 1 : 0) - (std::exchange(ringing_, ringing) ? 1 : 0); }

// ---- Sets that other processes have

void EpollSet::in_forked_child() {
  std::construct_at(&mutex_);
  std::construct_at(&listed_);
  sleepers_ = 0;
  unclaimed_ = true;
  renewed_in_ = process::owner;
  ringing_ = false;
  bells_ = 0;
  bell_.close();
}

void EpollSet::in_forked_child(Connection& connection) {
  for (Watch& watch : connection.watches()) {
    std::construct_at<Hook<>>(&watch);
    watch.hold = Hold::none;
    watch.removed = false;
    // A set that had been closed, but not yet destroyed, is no longer this process's.
    const Slot<EpollSet>* const slot = watch.set;
    if (slot != nullptr && (!slot->object || slot->object->renewed_in_ != process::owner)) watch.set = nullptr;
  }
}

// Processes do not see each other's changes to a set, nor each other's sleeps. So any socket that another has too is
// left to the kernel, and the watches are made anew for what the rings still hold. Most children never touch a set.
void EpollSet::claim(const Ref<EpollSet>& set, int fd) {
  if (!set->unclaimed_) return;
  const process::Lock lock;
  if (!set->unclaimed_) return;
  table.for_each<Connection>([](int /*fd*/, Connection& connection) {
    if (connection.is_inherited()) connection.pin(incoming, Reason::unseen_set);
  });
  set->for_each_watch([&](Watch& watch) { watch.armed = false; });
  const bool is_known = !process::is_passive() && for_each_registration(fd, [&](const Registration& each) {
    const Ref<Connection> connection = table.find<Connection>(each.fd);
    if (!connection || connection->is_dormant() || tcp::inode(each.fd) != each.inode) return;
    const std::lock_guard set_lock(set->mutex_);
    set->record(watch_of(*connection, set.slot(), each.fd), set.slot(), *connection, each.fd, &each.event);
  });
  set->for_each_watch([&](Watch& watch) {
    if (is_known && !watch.armed) return set->detach(watch);
    watch.armed = true;
    set->place(watch);
  });
  set->unclaimed_ = false;
}

}  // namespace weft::sockets
