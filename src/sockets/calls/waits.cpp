// select, poll and epoll.
#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/epoll_set.hpp"
#include "sockets/poll.hpp"

namespace weft::sockets::wrap {
namespace {

bool may_have_rings(const pollfd* fds, nfds_t count) { return table.end() != 0 && fds != nullptr && count <= INT_MAX; }

int wait_on_set(int fd, epoll_event* events, int count, Limit limit, const sigset_t* mask, EpollSet::Call call) {
  const std::span room(events, count);
  if (table.at(fd).kind() == Kind::epoll_set) pthread_testcancel();
  const Ref<EpollSet> set = find_epoll_set(fd);
  return set ? EpollSet::wait(set, fd, room, limit, mask, call) : call(fd, room, limit, mask);
}

bool is_usable(const epoll_event* events, int count) {
  return events != nullptr && count > 0 && static_cast<std::size_t>(count) <= INT_MAX / sizeof(epoll_event);
}

int size_of(std::span<epoll_event> events) { return static_cast<int>(events.size()); }

}  // namespace

WEFT_WRAPPER(int, poll, (pollfd * fds, nfds_t count, int timeout)) {
  if (!may_have_rings(fds, count)) return real::poll(fds, count, timeout);
  pthread_testcancel();
  return poll_with_rings({fds, count}, limit_of(timeout), nullptr,
                         [](std::span<pollfd> all, Limit limit, const sigset_t*) {
                           return real::poll(all.data(), all.size(), to_milliseconds(limit));
                         });
}

WEFT_WRAPPER(int, ppoll, (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask)) {
  if (!may_have_rings(fds, count) || !is_valid(timeout)) return real::ppoll(fds, count, timeout, mask);
  pthread_testcancel();
  return poll_with_rings({fds, count}, limit_of(timeout), mask,
                         [](std::span<pollfd> all, Limit limit, const sigset_t* with) {
                           return real::ppoll(all.data(), all.size(), TimespecOf(limit).get(), with);
                         });
}

WEFT_WRAPPER(int, __poll_chk, (pollfd * fds, nfds_t count, int timeout, std::size_t room)) {
  check_room(count, room / sizeof(pollfd));
  return wrap::poll(fds, count, timeout);
}

WEFT_WRAPPER(int, __ppoll_chk,
             (pollfd * fds, nfds_t count, const timespec* timeout, const sigset_t* mask, std::size_t room)) {
  check_room(count, room / sizeof(pollfd));
  return wrap::ppoll(fds, count, timeout, mask);
}

WEFT_WRAPPER(int, select, (int count, fd_set* reads, fd_set* writes, fd_set* excepts, timeval* timeout)) {
  if (count <= 0 || (timeout != nullptr && (timeout->tv_sec < 0 || timeout->tv_usec < 0))) {
    return real::select(count, reads, writes, excepts, timeout);
  }
  constexpr auto to_timeval = [](Nanoseconds span) {
    const auto rounded = std::chrono::ceil<std::chrono::microseconds>(span);
    return timeval{rounded / 1s, (rounded % 1s).count()};
  };
  const auto limit_in = [](timeval time) {
    return std::chrono::seconds(std::min<time_t>(time.tv_sec, UINT_MAX)) +
           std::chrono::microseconds(static_cast<std::int32_t>(time.tv_usec));
  };
  const SelectCall call = [](const Selection& sets, Limit limit, const sigset_t* /*mask*/) {
    timeval time = decltype(to_timeval)()(limit.value_or(0ns));
    return real::select(sets.count, sets.read, sets.write, sets.except, limit ? &time : nullptr);
  };
  pthread_testcancel();
  const Deadline deadline(timeout != nullptr ? Limit(limit_in(*timeout)) : Limit());
  const int result = select_with_rings({count, reads, writes, excepts}, deadline, nullptr, call);
  if (timeout != nullptr && !deadline.is_immediate()) *timeout = to_timeval(*deadline.left());
  return result;
}

WEFT_WRAPPER(int, pselect,
             (int count, fd_set* reads, fd_set* writes, fd_set* excepts, const timespec* timeout,
              const sigset_t* mask)) {
  if (count <= 0 || !is_valid(timeout)) return real::pselect(count, reads, writes, excepts, timeout, mask);
  const SelectCall call = [](const Selection& sets, Limit limit, const sigset_t* with) {
    return real::pselect(sets.count, sets.read, sets.write, sets.except, TimespecOf(limit).get(), with);
  };
  pthread_testcancel();
  return select_with_rings({count, reads, writes, excepts}, Deadline(limit_of(timeout)), mask, call);
}

WEFT_WRAPPER(int, epoll_create, (int size)) { return track_epoll_set(real::epoll_create(size)); }

WEFT_WRAPPER(int, epoll_create1, (int flags)) { return track_epoll_set(real::epoll_create1(flags)); }

WEFT_WRAPPER(int, epoll_ctl, (int set_fd, int operation, int fd, epoll_event* event)) {
  if (const Ref<Connection> connection = table.find<Connection>(fd); connection && !connection->is_dormant()) {
    const Ref<EpollSet> set = find_epoll_set(set_fd);
    if (set) return EpollSet::control(set, set_fd, operation, fd, event, *connection);
    const int result = real::epoll_ctl(set_fd, operation, fd, event);
    if (result == 0 && operation != EPOLL_CTL_DEL) connection->abandon(fd, Reason::unseen_set);
    return result;
  }
  if (const Ref<EpollSet> inner = table.find<EpollSet>(fd); inner && operation != EPOLL_CTL_DEL)
    EpollSet::expose(inner, fd);
  return real::epoll_ctl(set_fd, operation, fd, event);
}

WEFT_WRAPPER(int, epoll_wait, (int fd, epoll_event* events, int count, int timeout)) {
  if (!is_usable(events, count)) return real::epoll_wait(fd, events, count, timeout);
  const EpollSet::Call call = [](int set, std::span<epoll_event> room, Limit limit, const sigset_t* /*mask*/) {
    return real::epoll_wait(set, room.data(), size_of(room), to_milliseconds(limit));
  };
  return wait_on_set(fd, events, count, limit_of(timeout), nullptr, call);
}

WEFT_WRAPPER(int, epoll_pwait, (int fd, epoll_event* events, int count, int timeout, const sigset_t* mask)) {
  if (!is_usable(events, count)) return real::epoll_pwait(fd, events, count, timeout, mask);
  const EpollSet::Call call = [](int set, std::span<epoll_event> room, Limit limit, const sigset_t* with) {
    return real::epoll_pwait(set, room.data(), size_of(room), to_milliseconds(limit), with);
  };
  return wait_on_set(fd, events, count, limit_of(timeout), mask, call);
}

WEFT_WRAPPER(int, epoll_pwait2,
             (int fd, epoll_event* events, int count, const timespec* timeout, const sigset_t* mask)) {
  if (!is_usable(events, count) || !is_valid(timeout)) return real::epoll_pwait2(fd, events, count, timeout, mask);
  const EpollSet::Call call = [](int set, std::span<epoll_event> room, Limit limit, const sigset_t* with) {
    return real::epoll_pwait2(set, room.data(), size_of(room), TimespecOf(limit).get(), with);
  };
  return wait_on_set(fd, events, count, limit_of(timeout), mask, call);
}

}  // namespace weft::sockets::wrap
