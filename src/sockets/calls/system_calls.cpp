// syscall() and prctl(), by which a program can reach its sockets without the named wrappers, or sandbox itself.
#include <linux/seccomp.h>

#include <tuple>

#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"

namespace weft::sockets::wrap {
namespace {

using Words = std::array<long, 6>;

Words words_from(va_list list) {
  Words words{};
  for (long& word : words) word = va_arg(list, long);
  return words;
}

// Calls one of libc's functions, and so its wrapper, with the arguments of its system call.
template <class Result, class... Args>
long call_as(Result (*function)(Args...), const Words& words) {
  return [&]<std::size_t... at>(std::index_sequence<at...>) {
    return function((Args)words[at]...);
  }(std::index_sequence_for<Args...>());
}

enum class Cause : std::uint8_t { seccomp, io_uring };

void become_passive(Cause cause) {
  if (!may_change_table()) return;
  const process::Lock lock;  // so that no other thread upgrades a connection between the walk and the flags
  table.for_each<Connection>([&](int /*fd*/, Connection& connection) {
    Rings* const rings = connection.rings();
    if (cause == Cause::io_uring || rings == nullptr) connection.pin(both_ways, Reason::sandbox);
    if (cause == Cause::seccomp && rings != nullptr && !process::confined) rings->before_confinement();
  });
  process::passive = true;
  if (cause == Cause::seccomp) process::confined = true;
}

// A probe for seccomp has no filter.
bool adds_filter(long operation, long filter) {
  return operation == SECCOMP_SET_MODE_STRICT || (operation == SECCOMP_SET_MODE_FILTER && filter != 0);
}

bool is_plain_fork(long number, const Words& words) {
#ifdef SYS_fork
  if (number == SYS_fork) return true;
#endif
  // The flags are the first field of clone3()'s arguments.
  const bool has_arguments = number == SYS_clone3 && words[0] != 0 && words[1] != 0;
  if (number != SYS_clone && !has_arguments) return false;
  return ((has_arguments ? *reinterpret_cast<const long*>(words[0]) : words[0]) & (CLONE_VM | CLONE_SETTLS)) == 0;
}

std::optional<long> call_on_descriptor(long number, const Words& words) {
  switch (number) {
    case SYS_read: return call_as(::read, words);
    case SYS_readv: return call_as(::readv, words);
    case SYS_recvfrom: return call_as(::recvfrom, words);
    case SYS_recvmsg: return call_as(::recvmsg, words);
    case SYS_recvmmsg: return call_as(::recvmmsg, words);
    case SYS_write: return call_as(::write, words);
    case SYS_writev: return call_as(::writev, words);
    case SYS_sendto: return call_as(::sendto, words);
    case SYS_sendmmsg: return call_as(::sendmmsg, words);
    case SYS_connect: return call_as(::connect, words);
    case SYS_shutdown: return call_as(::shutdown, words);
    case SYS_setsockopt: return call_as(::setsockopt, words);
    case SYS_ioctl: return ::ioctl(static_cast<int>(words[0]), words[1], words[2]);
    case SYS_fcntl: return ::fcntl(static_cast<int>(words[0]), static_cast<int>(words[1]), words[2]);
    case SYS_close: return call_as(::close, words);
    case SYS_dup: return call_as(::dup, words);
    case SYS_epoll_pwait: return call_as(::epoll_pwait, words);
    case SYS_epoll_pwait2: return call_as(::epoll_pwait2, words);
#ifdef SYS_epoll_wait
    case SYS_epoll_wait: return call_as(::epoll_wait, words);
#endif
    // The offset has two words here.
    case SYS_preadv2: return call_as(::preadv2, {words[0], words[1], words[2], words[3], words[5]});
    case SYS_pwritev2: return call_as(::pwritev2, {words[0], words[1], words[2], words[3], words[5]});
    default: return std::nullopt;
  }
}

std::optional<long> call_on_any(long number, const Words& words) {
  switch (number) {
    case SYS_sendmsg: return call_as(::sendmsg, words);
    case SYS_sendfile: return call_as(::sendfile, words);
    case SYS_splice: return call_as(::splice, words);
    case SYS_close_range: return call_as(::close_range, words);
    case SYS_dup3: return call_as(::dup3, words);
    case SYS_epoll_create1: return call_as(::epoll_create1, words);
    case SYS_epoll_ctl: return call_as(::epoll_ctl, words);
    case SYS_ppoll: return call_as(::ppoll, words);
    case SYS_pselect6:  // the last argument points to the mask's address
      return call_as(::pselect, {words[0], words[1], words[2], words[3], words[4],
                                 words[5] != 0 ? *reinterpret_cast<const long*>(words[5]) : 0});
    case SYS_execve: return call_as(::execve, words);
    case SYS_execveat: return call_as(::execveat, words);
#ifdef SYS_poll
    case SYS_poll: return call_as(::poll, words);
    case SYS_select: return call_as(::select, words);
    case SYS_dup2: return call_as(::dup2, words);
#endif
    default: return std::nullopt;
  }
}

}  // namespace

WEFT_WRAPPER(long, syscall, (long number, ...)) {
  va_list list;
  va_start(list, number);
  const Words words = words_from(list);
  va_end(list);
  const auto own = [&] { return std::apply([&](auto... all) { return real::syscall(number, all...); }, words); };
  if (number == SYS_futex || process::owner == 0) return own();

  if (is_plain_fork(number, words)) return fork_by(own);
  if (number == SYS_seccomp && adds_filter(words[0], words[2])) become_passive(Cause::seccomp);
  if (number == SYS_io_uring_setup) {
    const long ring = own();
    if (ring >= 0) become_passive(Cause::io_uring);
    return ring;
  }
  const bool is_known = table.at(static_cast<int>(words[0])).kind() != Kind::other;
  if (const std::optional<long> result = is_known ? call_on_descriptor(number, words) : std::nullopt) return *result;
  if (const std::optional<long> result = call_on_any(number, words)) return *result;
  return own();
}

WEFT_WRAPPER(int, prctl, (int option, ...)) {
  va_list list;
  va_start(list, option);
  const Words words = words_from(list);
  va_end(list);
  if (option == PR_SET_SECCOMP && adds_filter(words[0] - SECCOMP_MODE_STRICT, words[1])) become_passive(Cause::seccomp);
  return real::prctl(option, words[0], words[1], words[2], words[3]);
}

}  // namespace weft::sockets::wrap
