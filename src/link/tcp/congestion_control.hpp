// The kernel's congestion control for the tcp link's sockets, as the `tcp_congestion` setting asks. It owns only that
// choice.
#pragma once

#include <string>

#include "base/log.hpp"
#include "base/settings.hpp"

namespace weft::tcp {

class CongestionControl {
 public:
  CongestionControl(const Settings& settings, const Log& log);

  // For a connected socket. If the kernel refuses what the setting names, this warns once and leaves it to the host.
  void apply(int socket) const;

 private:
  const Log& log_;
  std::string name_;
};

}  // namespace weft::tcp
