// The ports that a link may use, best first. It opens none of them, and owns this link's claim on the first.
//
// Fast ports come first, then those near the caller's CPUs. Among equals, it takes the one with the fewest claims on
// this host, so that ranks spread over the adapters whatever has started them.
#pragma once

#include <vector>

#include "base/fd.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "rdma/plan.hpp"

namespace weft::rdma {

class PortList {
 public:
  struct Entry {
    PortInfo info;
    PortPlan plan;
  };

  // If there is no port, throws Error that gives the reason for each. It is `unsupported` only if there is no device.
  PortList(const Settings& settings, const Log& log, Service service);

  const Config& config() const { return config_; }
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  void spread(Service service);

  Config config_;
  std::vector<Entry> entries_;
  Fd claim_;
};

}  // namespace weft::rdma
