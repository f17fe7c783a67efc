// The verbs that list, open and query devices.
#include <algorithm>
#include <cstring>

#include "adapter/verbs/operations.hpp"

namespace weft::test::adapter {
namespace {

// Calls `answer` with the device, unless the query must fail.
template <class Answer>
int query(ibv_context* context, unsigned port, const Answer& answer) {
  const Locked model;
  const Device& device = *model->get<Context>(context).device;
  if (device.removed) return errno = EIO;
  if (port != 1) return errno = EINVAL;
  answer(device);
  return 0;
}

int query_extended(ibv_context* context, const ibv_query_device_ex_input* /*input*/, ibv_device_attr_ex* attributes,
                   std::size_t /*size*/) {
  return query(context, 1, [&](const Device& device) { *attributes = device.attributes(); });
}

int query_whole_port(ibv_context* context, std::uint8_t port, ibv_port_attr* attributes, std::size_t size) {
  return query(context, port, [&](const Device& device) {
    const ibv_port_attr all = device.port();
    std::memcpy(attributes, &all, std::min(size, sizeof all));
  });
}

}  // namespace
}  // namespace weft::test::adapter

using namespace weft::test;
using namespace weft::test::adapter;

ibv_device** ibv_get_device_list(int* num_devices) {
  const std::vector<Device*> devices = Locked()->present_devices();
  auto** const list = new ibv_device* [devices.size() + 1] {};
  std::ranges::copy(devices, list);
  if (num_devices != nullptr) *num_devices = static_cast<int>(devices.size());
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

// As on a kernel that has no index. librdmacm asks, and must not pass a modelled device to the real library.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

__be64 ibv_get_device_guid(ibv_device* device) {
  return static_cast<Device*>(device)->attributes().orig_attr.node_guid;
}

ibv_context* ibv_open_device(ibv_device* device) {
  const Locked model;
  auto* const opened = static_cast<Device*>(device);
  if (opened->removed) return refuse(EIO);
  auto [events, input] = Descriptor::pipe();
  if (!events || (!model->line.is_open() && !model->line.open())) return nullptr;
  auto made = std::make_unique<Context>();
  made->device = opened;
  made->tally = &model::Alive::contexts;
  made->events = std::move(events);
  made->verbs.sz = sizeof made->verbs;
  made->verbs.query_device_ex = query_extended;
  made->verbs.query_port = query_whole_port;
  ibv_context& context = made->verbs.context;
  context.device = device;
  context.cmd_fd = -1;
  context.async_fd = made->events.get();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_receive;
  context.ops.post_srq_recv = post_shared_receive;
  context.ops.poll_cq = poll_cq;
  context.ops.req_notify_cq = arm_cq;
  model->line.ask(AddPipe{model->add(&context, std::move(made), {}).id}, input.get());
  if (model->controls.work_held) model->line.ask(Hold{true});
  model->count(*opened, [](model::Counters& each) { ++each.opens; });
  return &context;
}

int ibv_close_device(ibv_context* context) {
  Locked()->destroy(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  return query(context, 1, [&](const Device& device) { *device_attr = device.attributes().orig_attr; });
}

int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  return query_whole_port(context, port_num, reinterpret_cast<ibv_port_attr*>(port_attr),
                          offsetof(ibv_port_attr, port_cap_flags2));
}

int ibv_query_pkey(ibv_context* context, std::uint8_t port_num, int index, __be16* pkey) {
  return index == 0 && query(context, port_num, [&](const Device&) { *pkey = 0xffff; }) == 0 ? 0 : -1;
}

int _ibv_query_gid_ex(ibv_context* context, std::uint32_t port_num, std::uint32_t gid_index, ibv_gid_entry* entry,
                      std::uint32_t /*flags*/, std::size_t /*entry_size*/) {
  return gid_index != 0 ? EINVAL : query(context, port_num, [&](const Device& device) { *entry = device.gid(); });
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  return index == 0 && query(context, port_num, [&](const Device& device) { *gid = device.gid().gid; }) == 0 ? 0 : -1;
}

int ibv_fork_init() { return 0; }

ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

// There is no connection manager, and the real one must not look into the model's devices.
extern "C" [[gnu::visibility("default")]] void* rdma_create_event_channel() { return refuse(ENODEV); }
