// The little of libmlx5 that the model has: enough to ask which service levels have adaptive routing.
#include "adapter/verbs/process.hpp"

#pragma GCC visibility push(default)
#include <infiniband/mlx5dv.h>
#pragma GCC visibility pop

#include <algorithm>
#include <span>

namespace weft::test::adapter {
namespace {

// Sizes and offsets in bytes, from the firmware's layout in UCX's ib_mlx5_ifc.h. Fields are big-endian.
constexpr unsigned query_hca_vport_context = 0x762;
constexpr std::size_t command_size = 16;
constexpr std::size_t port_at = 9;  // its lower four bits
constexpr std::size_t answer_header = 16;
constexpr std::size_t answer_size = answer_header + 0x1000 / 8;
constexpr std::size_t ooo_sl_mask_at = answer_header + 0x290 / 8;

}  // namespace
}  // namespace weft::test::adapter

using namespace weft::test::adapter;

bool mlx5dv_is_supported(ibv_device* device) { return static_cast<Device*>(device)->traits.mlx5; }

ibv_context* mlx5dv_open_device(ibv_device* device, mlx5dv_context_attr* attr) {
  if (!mlx5dv_is_supported(device)) return refuse(EOPNOTSUPP);
  ibv_context* const context = ibv_open_device(device);
  const bool devx = attr != nullptr && (attr->flags & MLX5DV_CONTEXT_FLAGS_DEVX) != 0;
  if (context != nullptr) Locked()->get<Context>(context).devx = devx;
  return context;
}

int mlx5dv_devx_general_cmd(ibv_context* context, const void* in, std::size_t inlen, void* out, std::size_t outlen) {
  const Locked model;
  const auto& opened = model->get<Context>(context);
  const std::span command(static_cast<const std::uint8_t*>(in), inlen);
  const std::span answer(static_cast<std::uint8_t*>(out), outlen);
  if (opened.device->removed) return errno = EIO;
  if (!opened.devx) return errno = EOPNOTSUPP;
  if (inlen < command_size || outlen < answer_size) return errno = EINVAL;
  if (command[0] * 256U + command[1] != query_hca_vport_context || (command[port_at] & 0xf) > 1) return errno = EINVAL;
  const std::uint16_t levels = opened.device->description.adaptive_levels;
  std::ranges::fill(answer, 0);
  answer[ooo_sl_mask_at] = levels >> 8;
  answer[ooo_sl_mask_at + 1] = levels & 0xff;
  return 0;
}

int mlx5dv_query_device(ibv_context* ctx_in, mlx5dv_context* attrs_out) {
  *attrs_out = {};
  return mlx5dv_is_supported(ctx_in->device) ? 0 : EOPNOTSUPP;
}

ibv_qp* mlx5dv_create_qp(ibv_context* /*context*/, ibv_qp_init_attr_ex* /*qp_attr*/,
                         mlx5dv_qp_init_attr* /*mlx5_qp_attr*/) {
  return refuse(EOPNOTSUPP);
}

int mlx5dv_get_clock_info(ibv_context* /*context*/, mlx5dv_clock_info* /*clock_info*/) { return EOPNOTSUPP; }
