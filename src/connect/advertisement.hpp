// Chooses the port and the candidates that a context's addresses name: those of `advertise`, or else its own.
#pragma once

#include <span>
#include <vector>

#include "connect/shared_port.hpp"

namespace weft {

class Advertisement {
 public:
  // Reads `advertise`, and looks its names up. `own_ports` are those that the context may bind, or none for any.
  // Throws Error.
  Advertisement(const Settings& settings, const Log& log, std::vector<std::uint16_t> own_ports);

  bool names_hosts() const { return !hosts_.empty(); }
  bool names(const SocketAddress& host) const;
  bool given() const { return names_hosts() || !ports_.empty(); }

  // Completes a port that has been bound. `own` are the addresses that it listens on, best first.
  void fill(SharedPort& port, std::span<const Interface> own) const;

 private:
  void read(std::string_view entry);
  std::uint16_t number_for(std::uint16_t bound) const;

  const Log& log_;
  std::vector<std::uint16_t> own_ports_;
  std::vector<std::uint16_t> ports_;  // those that lead to `own_ports_`, in the same order
  std::vector<Interface> hosts_;
};

// Whether a host that resolves to loopback says so plainly, as "localhost" and "127.0.0.1" do.
bool means_loopback(const std::string& host);

}  // namespace weft
