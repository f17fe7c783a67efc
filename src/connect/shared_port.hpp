// Binds a context's TCP port as `listen`, `ports` and `interfaces` say, and finds what to tell peers of it. No state.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "connect/address.hpp"

namespace weft {

// What a context's workers tell their peers of its port.
struct SharedPort {
  std::uint16_t number = 0;               // 0 if this process may have no port
  std::uint16_t bound = 0;                // the port on this host; `number` differs if `advertise` names another
  std::vector<SocketAddress> candidates;  // best first
  std::vector<SocketAddress> own;  // those that are bound here, with `bound`. Advertised ones may be another's too
  std::vector<Interface> own_interfaces;  // one for each of `own`
  std::string rivals;           // other networks' addresses, if the first candidate is only a guess among them
  bool everywhere = false;      // `bound` is on the wildcard address
  bool admits_by_port = false;  // a dialler need not know a worker's token
};

struct OpenPort {
  SharedPort shared;
  std::vector<Fd> sockets;  // listening
};

// Throws Error.
OpenPort open_port(const Settings& settings, const Log& log);

// Throws and warns as open_port() would. It binds but never listens, so it takes nothing from a server that starts.
void try_port(const Settings& settings, const Log& log);

// Reads `host:port`, or a port alone, which is on every address. Looks no name up. Throws Error.
Contact parse_listen(std::string_view text);

}  // namespace weft
