// This host's RDMA devices, as `weft info` and `weft doctor` show them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "json.hpp"

namespace weft::tool {

struct DeviceSurvey {
  struct Gid {
    std::uint64_t index;
    std::string address;
    std::string interface;  // on RoCE
  };
  struct Port {
    std::string name;
    bool roce;
    bool active;
    double gigabits;
    std::uint64_t mtu;
    std::uint64_t paths = 0;
    bool only_link_local = false;
    bool only_ud = false;     // it is neither InfiniBand nor RoCE
    std::vector<Gid> gids{};  // those that Weft would send from, best first
    std::string problem{};    // why it would not
  };
  struct Capability {
    std::string name;
    bool built;
    bool available;
  };
  struct Device {
    std::string name;
    std::string problem{};  // why it cannot be opened
    std::vector<Port> ports{};
    std::vector<Capability> capabilities{};
  };

  explicit DeviceSurvey(const Settings& settings);

  // Why buffers outside regions cannot stay pinned; empty if they can. Only for a host that has a device.
  static std::string why_buffers_are_not_kept();

  void print() const;
  std::vector<Record> records() const;

  std::vector<Device> devices;
  std::string absence;  // why there are none
};

}  // namespace weft::tool
