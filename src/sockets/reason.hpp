// Why a connection has no ring, or has stopped using it.
#pragma once

#include <cstdint>

namespace weft::sockets {

// clang-format off
#define WEFT_REASONS(X) \
  X(none, "") \
  X(too_short, "it ended within WEFT_SOCKETS_AFTER calls") \
  X(unanswered, "its peer did not offer a ring; it may not run under `weft run --sockets`") \
  X(crowded, "the host was overloaded") \
  X(remote, "its peer is on another host, or in another network namespace") \
  X(no_diagnosis, "the kernel does not say who owns its peer's socket (sock_diag)") \
  X(unmapped_user, "its peer's user is not mapped in this user namespace") \
  X(stranger, "another user than its peer's answered for it") \
  X(limit, "the process has WEFT_SOCKETS_LIMIT rings") \
  X(resources, "the process lacks descriptors or memory") \
  X(option, "it has an option that only the kernel can honour") \
  X(urgent, "it carried urgent data") \
  X(oneshot, "it is watched with EPOLLONESHOT") \
  X(unseen_set, "it is in an epoll set that another process may use") \
  X(many_sets, "it is in more than four epoll sets") \
  X(forked, "the process forked before it was upgraded") \
  X(spawned, "another program inherited it") \
  X(passed, "it was sent to another process") \
  X(standard, "it is a standard stream") \
  X(stdio, "it is used through stdio") \
  X(kernel_io, "it is used through splice, aio or io_uring") \
  X(sandbox, "the process has a seccomp filter or an io_uring") \
  X(bypassed, "some of its bytes passed by the library") \
  X(corrupt, "its peer broke the rules of the shared page") \
  X(outside_subnets, "its peer is not on this host, nor in WEFT_SOCKETS_SUBNETS") \
  X(unreachable, "its peer's relay cannot be reached") \
  X(no_relay, "this host's relay has ended")
// clang-format on

#define WEFT_NAME(name, text) name,
enum class Reason : std::uint8_t { WEFT_REASONS(WEFT_NAME) };
#undef WEFT_NAME

inline const char* explain(Reason reason) {
  switch (reason) {
#define WEFT_CASE(name, text) \
  case Reason::name: return text;
    WEFT_REASONS(WEFT_CASE)
#undef WEFT_CASE
  }
  return "";
}

}  // namespace weft::sockets
