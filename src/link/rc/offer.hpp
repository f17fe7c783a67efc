// What the two ends of an rc channel tell each other in the handshake, and its wire format. Reading throws Error.
//
//   offer:  count of ports, each port, extension
//   answer: index of the chosen port, index of its chosen address, the answering port, extension
//
// The first release offers up to four ports, and neither writes nor reads the extension. This one offers one at a time.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rdma/reach.hpp"

namespace weft::rc {

// What one end of a queue pair must know about the other.
struct QpAddress {
  std::uint32_t qpn;
  std::uint32_t psn;  // of its first packet
};
static_assert(sizeof(QpAddress) == 8);

struct PortOffer {
  void write(Writer& out) const;
  static PortOffer read(Reader& in);

  std::vector<rdma::DeviceAddress> addresses;
  QpAddress qp;
  std::uint32_t window;
  std::uint8_t reads;
  std::uint8_t paths;
};

// The defaults stand for a peer that has sent none.
struct OfferExtension {
  void write(Writer& out) const;
  static OfferExtension read(Reader& in);

  std::uint64_t keeps_pinned_from = UINT64_MAX;  // the least receive that it keeps registered
  std::uint32_t gigabits = UINT32_MAX;           // of its port
  std::uint8_t choices = 1;                      // in an answer: how many of its ports seem to reach the offered one
  std::string port{};                            // the name
};

}  // namespace weft::rc
