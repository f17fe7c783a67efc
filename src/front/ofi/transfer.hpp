// What the calls of messages.cpp and access.cpp have in common: their flags, the lock, and waiting for a trigger. No
// state.
#pragma once

#include "front/ofi/endpoint.hpp"

namespace weft::provider {

// ---- The flags of a call that has no argument for them, and of one that is `given` some

inline std::uint64_t transmit_flags_of(fid_ep* handle) {
  return behind<EndpointHandle>(handle).defaults.transmit | endpoint_of(handle).reporter().transmit().forced;
}
inline std::uint64_t transmit_flags_of(fid_ep* handle, std::uint64_t given) {
  return endpoint_of(handle).reporter().transmit().flags(given);
}
inline std::uint64_t receive_flags_of(fid_ep* handle) {
  return behind<EndpointHandle>(handle).defaults.receive | endpoint_of(handle).reporter().reception().forced;
}
inline std::uint64_t receive_flags_of(fid_ep* handle, std::uint64_t given) {
  return endpoint_of(handle).reporter().reception().flags(given);
}

inline std::size_t total_size(Pieces pieces) { return Cursor(pieces).left(); }

inline void check_injected(std::size_t size) {
  if (size > inject_size) refuse(FI_EMSGSIZE, "{} bytes cannot be injected; inject_size is {}", size, inject_size);
}

// A copy of a transfer's argument that outlives its call. The buffers are not copied.
template <class T>
struct Kept {
  explicit Kept(const T& argument) : value(argument) {}
  T get() const { return value; }
  T value;
};
template <class T>
struct Kept<std::span<const T>> {
  explicit Kept(std::span<const T> argument) : list(argument.begin(), argument.end()) {}
  std::span<const T> get() const { return list; }
  std::vector<T> list;
};

// Calls `Transfer` with the endpoint, the arguments and the post: under the lock, and with FI_TRIGGER once that is due.
// It lets no exception out. `kind` has the flags of the transfer's entry.
template <auto Transfer, class... Args>
ssize_t locked(fid_ep* handle, std::uint64_t kind, const Post& post, const Args&... arguments) {
  return guarded([&] {
    ActiveEndpoint& endpoint = endpoint_of(handle);
    const Lock lock(endpoint.mutex);
    endpoint.prepare_transfer();
    ssize_t result = 0;
    if ((post.flags & (FI_TRIGGER | deferred_work)) != 0) [[unlikely]] {
      defer(endpoint, post, kind, [&endpoint, ... kept = Kept<Args>(arguments)](const Post& due) {
        return Transfer(endpoint, kept.get()..., due);
      });
    } else {
      result = Transfer(endpoint, arguments..., post);
    }
    endpoint.domain()->follow_ups().triggers().start_due();
    return result;
  });
}

// ---- For a shared receive context, from messages.cpp

// Some programs pass flags that speak of the sender's side.
inline constexpr std::uint64_t plain_receive_flags =
    FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | FI_INJECT_COMPLETE | remote_levels;
inline constexpr std::uint64_t probe_flags = FI_PEEK | FI_CLAIM | FI_DISCARD;

constexpr std::uint64_t kind_of(Space space) { return space == Space::tagged ? FI_TAGGED : FI_MSG; }
// Whether a receive from that address would find a message.
bool has_message(ActiveEndpoint& endpoint, const Selector& wanted, fi_addr_t from);
// The entry of a peek that has found nothing.
void report_no_message(ActiveEndpoint& endpoint, const Selector& wanted, const Post& post);
ssize_t post_receive(ActiveEndpoint& endpoint, const Selector& wanted, Pieces buffers, const Post& post);

}  // namespace weft::provider
