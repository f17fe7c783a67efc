#include "sockets/epoll_set.hpp"

#include <sys/eventfd.h>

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

// A broken ring counts as input, so that a read comes and reports it.
bool has_input(Inbound ring, Inbound::Unread unread) { return unread.size != 0 || ring.is_broken(); }

bool has_news(const Watch& watch, Inbound ring, Inbound::Unread unread) {
  return has_input(ring, unread) && watch.armed &&
         ((watch.event.events & EPOLLET) == 0 || unread.end() != watch.reported);
}

Inbound ring_of(const Watch& watch) { return watch.connection->its_rings().in(); }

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

  Outlook outlook() {
    const std::lock_guard lock(set_.mutex_);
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
      } else if (watch.hold != Hold::none && !has_input(ring_of(watch), ring_of(watch).unread())) {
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
}

int EpollSet::wait(int fd, std::span<epoll_event> events, Limit limit, const sigset_t* mask, Call call) {
  const Interruption interruption;
  claim_if_inherited();
  Waiter waiter(*this, fd, events, call);
  return wait_on(waiter, Deadline(limit), mask, interruption);
}

int EpollSet::control(const Ref<EpollSet>& set, int set_fd, int operation, int fd, epoll_event* event,
                      Connection& connection) {
  if (operation != EPOLL_CTL_DEL) {
    set->claim_if_inherited();
    connection.note_wait();
    // Threads that share a set rely on its firing once, which two sources of events could not always ensure.
    if (event != nullptr && (event->events & EPOLLONESHOT) != 0) connection.pin(incoming, Reason::oneshot);
  }
  {
    const Change change(*set);
    if (const int result = real::epoll_ctl(set_fd, operation, fd, event); result != 0) return result;
    if (set->record(set.slot(), connection, fd, operation == EPOLL_CTL_DEL ? nullptr : event)) return 0;
  }
  connection.abandon(fd, Reason::many_sets);
  return 0;
}

bool EpollSet::record(Slot<EpollSet>* self, Connection& connection, int fd, const epoll_event* event) {
  const std::span<Watch> watches = connection.watches();
  auto watch = std::ranges::find_if(watches, [&](Watch& each) { return each.set == self && each.fd == fd; });
  if (watch == watches.end() && event != nullptr) {
    watch = std::ranges::find_if(watches, [&](Watch& each) {
      Slot<EpollSet>* nobody = nullptr;
      return each.set.compare_exchange_strong(nobody, self);
    });
  }
  if (watch == watches.end()) return event == nullptr;
  watch->connection = &connection;
  watch->fd = fd;
  // If another thread has closed the socket meanwhile, its forget() may have come too early.
  if (event == nullptr || connection.is_closed()) {
    detach(*watch);
    return true;
  }
  watch->event = *event;
  watch->armed = true;
  watch->reported = never_reported;
  place(*watch);
  return true;
}

void EpollSet::expose() {
  claim_if_inherited();
  if (exposed_) return;
  const Change change(*this);
  for (Watch& watch : listed_) shut(watch);
  exposed_ = true;
}

void EpollSet::reconsider(Watch& watch) {
  Slot<EpollSet>* const slot = watch.set;
  const Ref<EpollSet> set = slot != nullptr ? Ref<EpollSet>::acquire(slot) : Ref<EpollSet>();
  if (!set) return;
  const Change change(*set);
  if (watch.set == slot && !is_oneshot(watch)) set->place(watch);
}

void EpollSet::forget(Connection& connection) {
  // No set is destroyed under this lock.
  const process::Lock process_lock;
  for (Watch& watch : connection.watches()) {
    Slot<EpollSet>* const slot = watch.set;
    if (slot == nullptr) continue;
    EpollSet& set = *slot->object;
    const Change change(set);
    if (watch.set == slot) set.detach(watch);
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
  if (!is_hot && (watch.hold == Hold::early || !has_input(ring_of(watch), ring_of(watch).unread())))
    return watch.unlink();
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
  if (has_rung_ && find(bell_data) != kernels.end()) drop(find(bell_data));
  if (listed_.empty()) return count;

  ++turn_;
  const Nanoseconds time = now(CLOCK_MONOTONIC_COARSE);
  Watch* first_left_out = nullptr;
  for (auto next = listed_.begin(); next != listed_.end();) {
    Watch& watch = *next++;
    const Inbound ring = ring_of(watch);
    const Inbound::Unread unread = ring.unread();
    if (std::exchange(watch.seen, unread.end()) != unread.end()) watch.seen_at = time;
    if (!has_input(ring, unread) && !is_oneshot(watch)) {
      if (time - watch.seen_at <= longest_idleness) continue;
      shut(watch);
      if (!has_input(ring, ring.unread())) watch.unlink();
      continue;
    }
    const auto same = find(watch.event.data.u64);
    const std::uint32_t input = has_input(ring, unread) ? watch.event.events & input_events : 0;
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

void EpollSet::update_bell() {
  const process::Lock process_lock;
  int fd = -1;
  table.for_each<EpollSet>([&](int each, const EpollSet& set) { fd = &set == this ? each : fd; });
  const std::lock_guard lock(mutex_);
  if (!bell_is_wrong()) return;
  epoll_event event{EPOLLIN, {.u64 = bell_data}};
  has_rung_ = true;
  if (ringing_) {
    sys(SYS_epoll_ctl, fd, EPOLL_CTL_DEL, bell_.get(), &event);
    bell_.close();
  } else if (bell_.keep(PlainFd(sys(SYS_eventfd2, 1, EFD_CLOEXEC)))) {
    sys(SYS_epoll_ctl, fd, EPOLL_CTL_ADD, bell_.get(), &event);
  }
  ringing_ = static_cast<bool>(bell_);
}

// ---- Fork

void EpollSet::in_forked_child() {
  std::construct_at(&mutex_);
  std::construct_at(&listed_);
  sleepers_ = 0;
  inherited_ = has_rung_ = true;
  ringing_ = false;
  bell_.close();
}

void EpollSet::in_forked_child(Connection& connection) {
  for (Watch& watch : connection.watches()) {
    std::construct_at<Hook<>>(&watch);
    watch.hold = Hold::none;
  }
}

void EpollSet::pin_inherited_connections() {
  table.for_each<Connection>([](int /*fd*/, Connection& connection) {
    if (connection.is_inherited()) connection.pin(incoming, Reason::unseen_set);
  });
}

// Parent and child do not see each other's changes to a set, nor each other's sleeps. Most children never touch it.
void EpollSet::claim_if_inherited() {
  if (!inherited_) return;
  const process::Lock lock;
  pin_inherited_connections();
  for_each_watch([&](Watch& watch) { place(watch); });
  inherited_ = false;
}

}  // namespace weft::sockets
