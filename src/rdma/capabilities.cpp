// Implements probe_capabilities(), from device attributes and by creating short-lived verbs objects.
#include "rdma/capabilities.hpp"

#if WEFT_HAVE_MLX5
#include <infiniband/mlx5dv.h>
#endif
#if WEFT_HAVE_RDMACM
#include <rdma/rdma_cma.h>
#endif

#include <algorithm>

#include "base/mapping.hpp"
#include "rdma/rc_states.hpp"
#include "rdma/survey.hpp"

namespace weft::rdma {
namespace {

// Tests for features by trying them. Owns the protection domain and completion queue that the attempts need.
class Prober {
 public:
  explicit Prober(ibv_context* context)
      : context_(context),
        domain_(own("ibv_alloc_pd", ibv_alloc_pd(context))),
        queue_(own("ibv_create_cq", ibv_create_cq(context, 2, nullptr, nullptr, 0))) {}

  ibv_pd* domain() const { return domain_.get(); }
  ibv_cq* queue() const { return queue_.get(); }

  ibv_qp_init_attr_ex qp_attributes(ibv_qp_type type) const {
    return {.send_cq = queue(),
            .recv_cq = queue(),
            .cap = {.max_send_wr = 1, .max_send_sge = 1},
            .qp_type = type,
            .comp_mask = IBV_QP_INIT_ATTR_PD,
            .pd = domain()};
  }
  Owned<ibv_qp> make(ibv_qp_init_attr_ex init) const { return Owned<ibv_qp>(ibv_create_qp_ex(context_, &init)); }
  Owned<ibv_mr> on_demand(void* start, std::size_t size) const {
    return Owned<ibv_mr>(ibv_reg_mr(domain(), start, size, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE));
  }

  bool has_inline_data() const {
    ibv_qp_init_attr_ex init = qp_attributes(IBV_QPT_RC);
    init.cap.max_inline_data = 16;
    return Owned<ibv_qp>(ibv_create_qp_ex(context_, &init)) && init.cap.max_inline_data != 0;
  }

  bool has_source_qpn() const {
    const Owned<ibv_qp> source = make(qp_attributes(IBV_QPT_UD));
    ibv_qp_init_attr_ex init = qp_attributes(IBV_QPT_UD);
    init.comp_mask |= IBV_QP_INIT_ATTR_CREATE_FLAGS;
    init.create_flags = IBV_QP_CREATE_SOURCE_QPN;
    init.source_qpn = source ? source->qp_num : 0;
    return source && make(init);
  }

  bool prefetches() const {
    const Mapping page(4096);
    const Owned<ibv_mr> region = on_demand(page.data(), page.size());
    ibv_sge piece{reinterpret_cast<std::uintptr_t>(page.data()), 4096, region ? region->lkey : 0};
    return region &&
           ibv_advise_mr(domain(), IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &piece, 1) == 0;
  }

  bool has_cq_with(std::uint64_t fields, std::uint32_t flags) const {
    ibv_cq_init_attr_ex init{.cqe = 2, .wc_flags = fields, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = flags};
    return Owned<ibv_cq>(ibv_cq_ex_to_cq(ibv_create_cq_ex(context_, &init))) != nullptr;
  }

  bool has_clock() const {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    return ibv_query_rt_values_ex(context_, &values) == 0;
  }

  bool limits_bursts(std::uint32_t rate) const {
    const Owned<ibv_qp> pair = make(qp_attributes(IBV_QPT_RAW_PACKET));
    ibv_qp_attr step{.port_num = 1};
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      step.qp_state = state;
      if (!pair || ibv_modify_qp(pair.get(), &step, IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0)) != 0) {
        return false;
      }
    }
    ibv_qp_rate_limit_attr limit{.rate_limit = rate, .max_burst_sz = 4096};
    return ibv_modify_qp_rate_limit(pair.get(), &limit) == 0;
  }

 private:
  ibv_context* context_;
  Owned<ibv_pd> domain_;
  Owned<ibv_cq> queue_;
};

// mlx5 answers only for a queue pair that is ready to send. So this connects one to itself.
bool places_in_order(const PortInfo& info, const Config& config) try {
  const Port port(info, config, Service::connections);
  const Source& self = port.plan().sources.front();
  const Owned<ibv_cq> queue = port.create_completion_queue(1, nullptr, nullptr);
  ibv_qp_init_attr init{.send_cq = queue.get(),
                        .recv_cq = queue.get(),
                        .cap = {.max_send_wr = 1, .max_send_sge = 1},
                        .qp_type = IBV_QPT_RC};
  const Owned<ibv_qp> pair = port.create_queue_pair(init);
  initialise_rc(pair.get(), port, IBV_ACCESS_REMOTE_WRITE);
  connect_rc(pair.get(),
             {.path = port.path({self, self.address}, 0, false), .mtu = port.plan().mtu, .peer_qpn = pair->qp_num});
  return ibv_query_qp_data_in_order(pair.get(), IBV_WR_RDMA_WRITE, 0) == 1;
} catch (const Error&) {
  return false;
}

bool has_connection_manager() {
#if WEFT_HAVE_RDMACM
  if (rdma_event_channel* const channel = rdma_create_event_channel()) {
    rdma_destroy_event_channel(channel);
    return true;
  }
#endif
  return false;
}

struct Mlx5 {
  bool direct = false;
  bool dynamic_connections = false;
  bool clock_conversion = false;
  bool lag = false;
  bool striding = false;
};

Mlx5 probe_mlx5([[maybe_unused]] ibv_context* context, [[maybe_unused]] const Prober& prober) {
#if WEFT_HAVE_MLX5
  mlx5dv_context facts{.comp_mask = MLX5DV_CONTEXT_MASK_NUM_LAG_PORTS | MLX5DV_CONTEXT_MASK_STRIDING_RQ};
  if (mlx5dv_is_supported(context->device) && mlx5dv_query_device(context, &facts) == 0) {
    ibv_qp_init_attr_ex init = prober.qp_attributes(IBV_QPT_DRIVER);
    mlx5dv_qp_init_attr dynamic{.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                .dc_init_attr = {.dc_type = MLX5DV_DCTYPE_DCI}};
    mlx5dv_clock_info clock{};
    return {.direct = true,
            .dynamic_connections = Owned<ibv_qp>(mlx5dv_create_qp(context, &init, &dynamic)) != nullptr,
            .clock_conversion = mlx5dv_get_clock_info(context, &clock) == 0,
            .lag = facts.num_lag_ports > 1,
            .striding = facts.striding_rq_caps.supported_qpts != 0};
  }
#endif
  return {};
}

}  // namespace

std::vector<Capability> probe_capabilities(ibv_context* context, const Config& config) {
  const ibv_device_attr_ex device = query_device(context);
  const Prober prober(context);
  const Mlx5 mlx5 = probe_mlx5(context, prober);
  const ibv_atomic_cap atomics = device.orig_attr.atomic_cap;
  const auto flag = [&](unsigned bit) { return (device.orig_attr.device_cap_flags & bit) != 0; };
  const bool paging = (device.odp_caps.general_caps & IBV_ODP_SUPPORT) != 0;
  const auto& paging_for = device.odp_caps.per_transport_caps;
  const std::uint32_t slowest_rate = device.packet_pacing_caps.qp_rate_limit_min;
  const bool pacing = device.packet_pacing_caps.qp_rate_limit_max != 0;
  const verbs_context* const extended = verbs_get_ctx(context);
  // The oldest rdma-core that the build accepts has all of upstream's features that are named here.
  constexpr bool upstream = true;
  return {
      {"connection_manager", WEFT_HAVE_RDMACM != 0, has_connection_manager()},
      {"extended_query", upstream, extended != nullptr && extended->query_device_ex != nullptr},
      {"shared_receive_queue", upstream, device.orig_attr.max_srq > 0},
      {"inline_data", upstream, prober.has_inline_data()},
      {"atomics", upstream, atomics != IBV_ATOMIC_NONE},
      {"global_atomics", upstream, atomics == IBV_ATOMIC_GLOB},
      {"pci_atomics", upstream, device.pci_atomic_caps.fetch_add != 0},
      {"odp_rc", upstream, paging && paging_for.rc_odp_caps != 0},
      {"odp_uc", upstream, paging && paging_for.uc_odp_caps != 0},
      {"odp_ud", upstream, paging && paging_for.ud_odp_caps != 0},
      {"odp_implicit", upstream,
       (device.odp_caps.general_caps & IBV_ODP_SUPPORT_IMPLICIT) != 0 && prober.on_demand(nullptr, SIZE_MAX)},
      {"odp_prefetch", upstream, paging && prober.prefetches()},
      {"in_order_placement", upstream,
       std::ranges::any_of(query_ports(context), [&](const PortInfo& port) { return places_in_order(port, config); })},
      {"cq_ignore_overrun", upstream, prober.has_cq_with(0, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN)},
      {"cq_moderation", upstream, device.cq_mod_caps.max_cq_count != 0},
      {"raw_ethernet", upstream, prober.make(prober.qp_attributes(IBV_QPT_RAW_PACKET)) != nullptr},
      {"vlan_stripping", upstream, (device.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0},
      {"source_qp_number", upstream, prober.has_source_qpn()},
      {"flow_tag", upstream, flag(IBV_DEVICE_MANAGED_FLOW_STEERING) && prober.has_cq_with(IBV_WC_EX_WITH_FLOW_TAG, 0)},
      {"checksum_raw", upstream, flag(IBV_DEVICE_RAW_IP_CSUM)},
      {"checksum_ud", upstream, flag(IBV_DEVICE_UD_IP_CSUM)},
      {"timestamps", upstream, device.completion_timestamp_mask != 0 && device.hca_core_clock != 0},
      {"raw_clock", upstream, prober.has_clock()},
      {"device_memory", upstream, device.max_dm_size != 0},
      {"packet_pacing", upstream, pacing},
      {"pacing_bursts", upstream, pacing && prober.limits_bursts(slowest_rate)},
      {"tcp_segmentation", upstream, device.tso_caps.max_tso != 0 && device.tso_caps.supported_qpts != 0},
      {"mlx5_direct", WEFT_HAVE_MLX5 != 0, mlx5.direct},
      {"dynamic_connections", WEFT_HAVE_MLX5 != 0, mlx5.dynamic_connections},
      {"clock_conversion", WEFT_HAVE_MLX5 != 0, mlx5.clock_conversion},
      {"roce_lag", WEFT_HAVE_MLX5 != 0, mlx5.lag},
      {"multi_packet_receive", WEFT_HAVE_MLX5 != 0, mlx5.striding},
  };
}

}  // namespace weft::rdma
