// Owners of uGNI objects: the communication domain with its NIC and waiter thread, and endpoints with their posts. The
// waiter only blocks in uGNI's probe and raises a signal; all else needs the worker's guard.
#pragma once

#include <array>
#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <compare>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/reactor.hpp"
#include "base/thread.hpp"
#include "link/datagram/ugni/api.hpp"

namespace weft::ugni {

struct Address {
  std::uint32_t nic = 0;
  std::uint32_t instance = 0;

  auto operator<=>(const Address&) const = default;
};

// No call reports how much arrived, so a datagram states its own length.
struct Datagram {
  static constexpr std::size_t max_size = max_datagram - sizeof(std::uint64_t);

  std::uint64_t size = 0;
  std::array<std::byte, max_size> bytes{};
};
static_assert(sizeof(Address) == 8 && sizeof(Datagram) == max_datagram);

class PostSlot;

// A communication domain that is attached to the NIC. It outlives its slots.
class Attachment {
 public:
  Attachment(const std::string& library, Reactor& reactor);  // throws Error
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  const Address& address() const { return address_; }
  std::uint32_t cookie() const { return credentials_.cookie; }

  // A slot whose post has ended and can be collected, or null.
  PostSlot* finished();
  // Makes the reactor's descriptor readable once finished() has something.
  void arm();

  // ---- For its slots

  const Api& api() const { return api_; }
  Nic* nic() const { return nic_; }
  // Returns a new post id, which finished() maps to `port` until remove_post().
  std::uint64_t add_post(PostSlot& slot);
  void remove_post(std::uint64_t id) { posts_.erase(id); }

 private:
  void attach();
  void wait_for_posts();

  Credentials credentials_;  // before api_, so that no library is looked for outside a Cray job
  Api api_;
  std::unique_ptr<Domain, Result (*)(Domain*)> domain_;
  Nic* nic_ = nullptr;
  Address address_;
  boost::unordered_flat_map<std::uint64_t, PostSlot*> posts_;
  std::uint64_t next_post_ = 1;  // ids are never reused

  // uGNI has no descriptor to sleep on, so a thread blocks in its probe while the worker sleeps.
  enum class WaiterState : std::uint8_t { idle, probing, stopping };
  std::atomic<WaiterState> waiter_state_ = WaiterState::idle;
  Signal signal_;
  Watch watch_;
  Thread waiter_;
};

// An endpoint and the buffers for one post at a time. Without a peer it is a wildcard, which matches any peer's post.
class PostSlot {
 public:
  PostSlot(Attachment& attachment, std::optional<Address> peer);  // throws Error
  PostSlot(const PostSlot&) = delete;
  PostSlot& operator=(const PostSlot&) = delete;
  ~PostSlot();  // cancels and collects

  const std::optional<Address>& peer() const { return peer_; }
  bool busy() const { return post_ != 0; }
  Result post(const Datagram& out);
  // Asks uGNI to end the post. It must still be collected.
  void cancel();

  // If the post has ended, frees the slot and returns the peer's datagram, if one came.
  std::optional<Datagram> collect(std::uint32_t wait_ms = 0);

 private:
  Attachment& attachment_;
  std::optional<Address> peer_;
  std::uint64_t post_ = 0;  // the id of the outstanding post, or 0
  Datagram out_;
  Datagram in_;
  // Last, so that it is destroyed before the buffers, which an uncollected post may still use.
  std::unique_ptr<Endpoint, Result (*)(Endpoint*)> endpoint_;
};

}  // namespace weft::ugni
