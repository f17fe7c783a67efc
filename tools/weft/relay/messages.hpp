// What two relays say to each other. docs/wire.md describes it.
#pragma once

#include <array>
#include <cstdint>

#include "sockets/relay_page.hpp"
#include "weft/values.hpp"

namespace weft::tool {

// The UDP datagram by which the accepting end's relay says where its worker listens. It is no secret: the worker admits
// only those who share the setting `secret`.
struct Beacon {
  static constexpr std::array<char, 14> expected_mark{"weft-relay-1"};

  std::array<char, 14> mark = expected_mark;
  std::uint16_t port = 0;
};

inline constexpr HandlerId relay_handler{1};

// The header of every active message.
struct RelayMessage {
  enum class Kind : std::uint8_t {
    claim,        // the payload is the receiver's tcp::Ends
    welcome,      // answers a claim
    offer,        // the payload is the piece
    verdict,      // answers an offer
    inquiry,      // a FIN has come
    explanation,  // answers an inquiry
    close,        // no offer that has had no verdict was taken, or will be
  };

  std::uint64_t to = 0;  // each relay numbers its own routes
  std::uint64_t from = 0;
  std::uint64_t tcp_written = 0;  // before an offer's piece
  std::uint64_t consumed = 0;     // every message has this and end_declared, from its sender's Page
  Kind kind{};
  sockets::Verdict verdict{};
  std::uint8_t end_declared = 0;
  std::array<std::uint8_t, 5> unused{};
};

static_assert(sizeof(Beacon) == 16 && sizeof(RelayMessage) == 40 && sizeof(sockets::tcp::Ends) == 44);

}  // namespace weft::tool
