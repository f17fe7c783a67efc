// An optional part of the seam: links whose adapter reads and writes the peer's memory. The rules of link.hpp hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "link/cursor.hpp"

namespace weft {

// A range of remote memory.
struct Extent {
  std::uint64_t offset, size;
};

// What a peer's adapter needs to reach pinned memory. It travels in frames.
struct AdapterKey {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t atomics;  // not 0 if the adapter's atomics may be used on it
};
static_assert(sizeof(AdapterKey) == 16);

// Memory that an adapter knows. Once the destructor returns, no adapter touches it. It may outlive its link.
class Registration {
 public:
  Registration() = default;
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  virtual ~Registration() = default;

  virtual AdapterKey key() const = 0;
};

struct Transfer {
  // The last two work on an aligned 64-bit word, whose former value goes to `local` unless that is empty.
  enum class Kind : std::uint8_t { write, read, add, compare_swap };

  bool atomic() const { return kind == Kind::add || kind == Kind::compare_swap; }

  Kind kind;
  std::uint32_t id;
  Cursor local;
  std::weak_ptr<Registration> local_registration{};  // spares copying or pinning whatever part of `local` lies in it
  AdapterKey remote;
  std::span<const Extent> extents;  // as large as `local`, not 0 in all; like its buffers, they must stay
  std::uint64_t operand = 0;
  std::uint64_t compare = 0;
};

// Transfers overtake frames and each other.
class RemoteAccess {
 public:
  // A pin serves every channel with the same domain.
  virtual const void* domain() const = 0;
  // The size from which pinning a buffer for one transfer beats copying it.
  virtual std::size_t worth_pinning() const = 0;
  // Null if it cannot be done, as at the locked-memory limit. `lasting` says that it is for more than one transfer.
  virtual std::shared_ptr<Registration> register_memory(Span memory, bool peers_read, bool peers_write,
                                                        bool lasting) = 0;

  // If true, Sink::on_transferred() follows, unless the transfer is stopped or the channel closes.
  virtual bool start(const Transfer& transfer) = 0;
  // On return the transfer's buffers are not touched again. That may take a second.
  virtual void stop(std::uint32_t id) = 0;
  // Stops every transfer at once, and for good.
  virtual void close() = 0;

 protected:
  ~RemoteAccess() = default;
};

}  // namespace weft
