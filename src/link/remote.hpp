// The optional RDMA part of the link interface, for links whose adapter reads and writes the peer's memory. The
// threading and error rules of link.hpp apply.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "link/cursor.hpp"
#include "memory/extent.hpp"

namespace weft {

// The address and rkey with which a peer's adapter reaches registered memory. It is sent in frames.
struct AdapterKey {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t atomics;  // not 0 if the adapter's atomics may be used on it
};
static_assert(sizeof(AdapterKey) == 16);

// Memory registered with an adapter. Once the destructor returns, no adapter accesses it. It may outlive its link.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;

  virtual AdapterKey key() const = 0;
};

struct Transfer {
  // add and compare_swap work on an aligned 64-bit word. Its previous value goes to `local`, unless that is empty.
  enum class Kind : std::uint8_t { write, read, add, compare_swap };

  bool atomic() const { return kind == Kind::add || kind == Kind::compare_swap; }

  Kind kind;
  std::uint32_t id;
  Cursor local;
  std::weak_ptr<Registration> local_registration{};  // parts of `local` inside it need no copy or registration
  AdapterKey remote;
  // Their sizes add up to that of `local`, and not to 0. The list and the local buffers must outlive the transfer.
  std::span<const Extent> extents;
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
  std::size_t part_of = 0;  // the size of the whole, if this is one piece of it
};

// RDMA to one peer. Transfers are not ordered with respect to frames or to each other.
class RemoteAccess {
 public:
  // Identifies the protection domain. A Registration is valid on every channel that returns the same value.
  virtual const void* domain() const = 0;
  // The size from which registering a buffer for one transfer is faster than copying it.
  virtual std::size_t worth_pinning() const = 0;
  // Returns null on failure, such as at the locked-memory limit. `lasting` means that it will serve many transfers.
  virtual std::shared_ptr<Registration> register_memory(Span memory, bool peers_read, bool peers_write,
                                                        bool lasting) = 0;

  // Returns false if it cannot do this transfer. Otherwise Sink::on_transferred() follows, unless the transfer is
  // stopped or the channel closes.
  virtual bool start(const Transfer& transfer) = 0;
  // Cancels a transfer. After it returns, the transfer's buffers are not accessed. It may block for a second.
  virtual void stop(std::uint32_t id) = 0;
  // Cancels all transfers without waiting, and refuses new ones.
  virtual void close() = 0;

 protected:
  ~RemoteAccess() = default;
};

}  // namespace weft
