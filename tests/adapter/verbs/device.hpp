// One device, as a process sees it: its attributes and addresses.
#pragma once

#include "adapter/model.hpp"
#include "adapter/verbs/traits.hpp"

namespace weft::test::adapter {

class Device : public ibv_device {
 public:
  Device(model::Device described, std::uint16_t place);

  ibv_device_attr_ex attributes() const;
  ibv_port_attr port() const;
  ibv_gid_entry gid() const;
  Address address() const;
  // Checks `path`, and returns the Address::port that it leads to.
  std::uint64_t destination(const ibv_ah_attr& path) const;

  const model::Device description;
  const Traits traits;
  model::Counters counters;
  bool removed = false;

 private:
  bool has_lids() const { return traits.transport == IBV_TRANSPORT_IB && description.ip.empty(); }

  std::uint16_t place_;
};

}  // namespace weft::test::adapter
