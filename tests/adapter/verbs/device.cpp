// Implements Device.
#include "adapter/verbs/device.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "adapter/verbs/api.hpp"

namespace weft::test::adapter {

Device::Device(model::Device described, std::uint16_t place)
    : ibv_device{}, description(std::move(described)), traits(traits_of(description.profile)), place_(place) {
  transport_type = traits.transport;
  node_type = traits.efa ? IBV_NODE_UNSPECIFIED : transport_type == IBV_TRANSPORT_IWARP ? IBV_NODE_RNIC : IBV_NODE_CA;
  description.name.copy(name, sizeof name - 1);
  ("uverbs" + std::to_string(place - 1)).copy(dev_name, sizeof dev_name - 1);
  std::string directory = model::fabric_directory() + "/" + description.name + "-XXXXXX";
  if (description.cpus.empty() || mkdtemp(directory.data()) != nullptr)
    directory.copy(ibdev_path, sizeof ibdev_path - 1);
  if (description.cpus.empty()) return;
  std::filesystem::create_directory(directory + "/device");
  std::ofstream(directory + "/device/local_cpulist") << description.cpus << '\n';
}

ibv_device_attr_ex Device::attributes() const {
  ibv_device_attr_ex all{};
  ibv_device_attr& basic = all.orig_attr;
  basic.node_guid = basic.sys_image_guid = gid().gid.global.interface_id;
  basic.vendor_id = traits.vendor;
  basic.vendor_part_id = traits.part;
  basic.phys_port_cnt = 1;
  basic.max_pkeys = 1;
  basic.max_mr_size = UINT64_MAX;
  basic.max_qp = basic.max_cq = basic.max_mr = basic.max_pd = basic.max_ah = 1 << 17;
  basic.max_qp_wr = deepest_queue;
  basic.max_cqe = deepest_cq;
  basic.max_sge = 1;
  if (traits.srq) {
    basic.max_srq = 1 << 17;
    basic.max_srq_wr = deepest_srq;
    basic.max_srq_sge = 1;
  }
  if (traits.rc) {
    basic.max_sge_rd = 1;
    basic.max_qp_rd_atom = basic.max_qp_init_rd_atom = most_reads;
    basic.atomic_cap = IBV_ATOMIC_HCA;
  }
  if (description.odp) {
    all.odp_caps.general_caps = IBV_ODP_SUPPORT;
    all.odp_caps.per_transport_caps.rc_odp_caps = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_WRITE |
                                                  IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC;
  }
  all.phys_port_cnt_ex = 1;
  return all;
}

ibv_port_attr Device::port() const {
  const unsigned rate = description.gigabits;
  ibv_port_attr port{.state = IBV_PORT_ACTIVE,
                     .max_mtu = IBV_MTU_4096,
                     .active_mtu = IBV_MTU_4096,
                     .gid_tbl_len = 1,
                     .max_msg_sz = traits.efa ? mtu_bytes : longest_message,
                     .pkey_tbl_len = 1};
  port.lid = has_lids() ? place_ : 0;
  port.active_width = rate == 25 ? 1 : 2;                         // one lane, or four
  port.active_speed = rate == 400 ? 128 : rate == 200 ? 64 : 32;  // NDR, HDR or EDR
  port.phys_state = 5;                                            // the link is up
  port.link_layer = has_lids() ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  if (traits.efa) port.link_layer = IBV_LINK_LAYER_UNSPECIFIED;
  return port;
}

ibv_gid_entry Device::gid() const {
  ibv_gid_entry entry{.port_num = 1, .gid_type = IBV_GID_TYPE_IB};
  if (description.ip.empty() || transport_type != IBV_TRANSPORT_IB) {
    entry.gid.global = {htobe64(0xfe80ULL << 48), htobe64((0x0002'c903ULL << 32) + place_)};
  } else {
    inet_pton(AF_INET6, ("::ffff:" + description.ip).c_str(), entry.gid.raw);
    entry.gid_type = IBV_GID_TYPE_ROCE_V2;
    entry.ndev_ifindex = if_nametoindex(description.interface.c_str());
  }
  return entry;
}

Address Device::address() const { return {description.fabric, has_lids() ? place_ : gid().gid.global.interface_id}; }

std::uint64_t Device::destination(const ibv_ah_attr& path) const {
  require(path.port_num == 1, "a path from a port that the device lacks");
  require(path.sl < 16, "a service level above 15");
  require(path.is_global != 0 || has_lids(), "a path without a GRH, on a port that has no LIDs");
  require(path.is_global == 0 || path.grh.sgid_index == 0, "a path from a GID that the port lacks");
  return has_lids() ? path.dlid : path.grh.dgid.global.interface_id;
}

}  // namespace weft::test::adapter
