// An epoll instance. Every socket stays in the kernel's set; this adds what the rings hold.
//
// A watch that wants input is hot or cold. A cold one holds its gate shut, so the kernel knows all that can happen to
// it, and a wait spends nothing on it. A hot one is on the list that waits scan. Reading warms a watch, and idleness or
// a sleep cools it. Nothing is hot while a thread sleeps on the set, or if the set is itself polled or nested. A cold
// watch is listed too, for as long as its ring has bytes left. If a sleeper must learn of those, the set rings a bell:
// an eventfd that is always readable, whose events are taken out again.
#pragma once

#include <mutex>
#include <span>

#include "sockets/connection.hpp"
#include "sockets/wait.hpp"

namespace weft::sockets {

class EpollSet {
 public:
  static constexpr Kind kind = Kind::epoll_set;
  // The program's call, with other arguments. It is a function and not a lambda, so that wait() need be no template.
  using Call = int (*)(int fd, std::span<epoll_event> events, Limit limit, const sigset_t* mask);

  // A foreign one has come by exec or in a message, or was made unseen.
  explicit EpollSet(bool foreign)
      : is_shared_(foreign || process::forks != 0), exposed_(foreign), unclaimed_(foreign) {}
  EpollSet(const EpollSet&) = delete;
  EpollSet& operator=(const EpollSet&) = delete;
  ~EpollSet();

  // epoll_ctl(), where `fd` is `connection`.
  static int control(const Ref<EpollSet>& set, int set_fd, int operation, int fd, epoll_event* event,
                     Connection& connection);
  static int wait(const Ref<EpollSet>& set, int fd, std::span<epoll_event> events, Limit limit, const sigset_t* mask,
                  Call call);
  // From now on others may sleep on it, by poll() or through another set.
  static void expose(const Ref<EpollSet>& set, int fd);

  // After each read. It is cheap while the connection's watches are hot.
  static void notice_read(Connection& connection) {
    for (Watch& watch : connection.watches()) {
      if (watch.hold.load(std::memory_order_relaxed) != Hold::none) reconsider(watch);
    }
  }
  // Finishes its removals, and if it is closed, ends its watches. That must precede the close() of any of its
  // descriptors.
  static void tidy(Connection& connection);
  // From now on the kernel learns of every change at once: another process may get the set, or a descriptor of it is
  // about to be closed.
  void share();

  // The watches' holds are the parent's, and another thread may have been changing the list. These may be repeated, and
  // the sets come first.
  void in_forked_child();
  static void in_forked_child(Connection& connection);

 private:
  class Change;
  class Waiter;

  static void reconsider(Watch& watch);
  template <class Visit>
  void for_each_watch(Visit visit);
  static void claim(const Ref<EpollSet>& set, int fd);
  static void check_bells();
  void update_bell();

  // These need the mutex.
  bool spares_call(Watch& watch, int set_fd, int operation, const epoll_event* event);
  void finish_removal(Watch& watch);
  void finish_removals();
  // No event removes the watch. With no watch it takes a spare one, and fails if there is none.
  bool record(Watch* watch, Slot<EpollSet>* self, Connection& connection, int fd, const epoll_event* event);
  void place(Watch& watch);
  void detach(Watch& watch);
  void shut(Watch& watch);
  void unshut(Watch& watch);
  Outlook outlook(std::size_t& ready) const;
  std::size_t merge(std::span<epoll_event> room, std::size_t count);
  bool bell_is_wrong() const;
  void note_ringing(bool ringing);

  static inline constinit std::atomic<int> bells_ = 0;  // that ring in the process
  Mutex mutex_;
  List<Watch> listed_;
  // The kernel hears of these at the next wait, or as a change if they are added again first.
  List<Watch> removed_;
  int removed_from_ = -1;
  bool is_shared_;
  std::atomic<unsigned> waiters_ = 0;  // it grows only under the mutex
  unsigned sleepers_ = 0;
  unsigned turn_ = 0;
  std::atomic<bool> exposed_;
  std::atomic<bool> unclaimed_;  // another process has it too, and this one has not used it yet
  pid_t renewed_in_ = 0;
  bool ringing_ = false;
  HiddenFd bell_;  // needs the process's lock
};

}  // namespace weft::sockets
