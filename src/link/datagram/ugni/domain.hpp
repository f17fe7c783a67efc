// A process's place on a Gemini or Aries network, and the datagram exchanges that it has posted there.
#pragma once

#include <array>
#include <atomic>
#include <boost/unordered/unordered_flat_map.hpp>
#include <compare>
#include <memory>
#include <optional>
#include <thread>

#include "base/bytes.hpp"
#include "base/reactor.hpp"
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

class Port;

// One attachment to the NIC. It outlives its ports.
class Attachment {
 public:
  Attachment(const std::string& library, Reactor& reactor);  // throws Error
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  const Address& address() const { return address_; }
  std::uint32_t cookie() const { return credentials_.cookie; }

  // A port whose exchange has ended and waits to be collected.
  Port* finished();
  // Makes the reactor's descriptor readable once finished() has something.
  void arm();

 private:
  friend class Port;

  void attach();
  void wait_for_posts();

  Credentials credentials_;  // before api_, so that no library is looked for outside a Cray job
  Api api_;
  std::unique_ptr<Domain, Result (*)(Domain*)> domain_;
  Nic* nic_ = nullptr;
  Address address_;
  boost::unordered_flat_map<std::uint64_t, Port*> posts_;
  std::uint64_t next_post_ = 1;  // ids are never reused

  // uGNI has no descriptor to sleep on, so a thread blocks in its probe while the worker sleeps.
  enum class Order : std::uint8_t { rest, wait, stop };
  std::atomic<Order> order_ = Order::rest;
  Signal signal_;
  Watch watch_;
  std::thread waiter_;
};

// An endpoint and the buffers of its one post. Without a peer it is a wildcard, which meets anyone.
class Port {
 public:
  Port(Attachment& attachment, std::optional<Address> peer);  // throws Error
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port();  // cancels and collects

  const std::optional<Address>& peer() const { return peer_; }
  bool busy() const { return post_ != 0; }
  Result post(const Datagram& out);
  // Asks for the post to end, after which it is still to be collected.
  void cancel();

  // Frees the port if its post has ended in any way, and returns the other side's datagram if there is one.
  std::optional<Datagram> collect(std::uint32_t wait_ms = 0);

 private:
  Attachment& attachment_;
  std::optional<Address> peer_;
  std::uint64_t post_ = 0;
  Datagram out_;
  Datagram in_;
  std::unique_ptr<SocketAddress, Result (*)(SocketAddress*)>
      endpoint_;  // destroyed before the buffers, should a post remain
};

}  // namespace weft::ugni
