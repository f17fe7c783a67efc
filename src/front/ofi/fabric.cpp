// The provider's entry point, and the implementation of Fabric.
#include <rdma/providers/fi_prov.h>

#include "front/ofi/domain.hpp"
#include "front/ofi/passive_endpoint.hpp"
#include "front/ofi/wait_set.hpp"

namespace weft::provider {
namespace {

int open_fabric(fi_fabric_attr* /*attributes*/, fid_fabric** result, void* context) {
  return attempt([&] { *result = new Fabric(context); });
}

template <class T, class Handle>
int open_from_info(fid_fabric* handle, fi_info* info, Handle** result, void* context) {
  return attempt([&] { *result = new T(behind<Fabric>(handle), whole(info), context); });
}

int open_event_queue(fid_fabric* handle, fi_eq_attr* attributes, fid_eq** result, void* context) {
  return attempt([&] { publish(new EventQueue(behind<Fabric>(handle), *attributes, context), result); });
}

int open_wait_set(fid_fabric* handle, fi_wait_attr* attributes, fid_wait** result) {
  return attempt([&] {
    *result = new WaitSet(behind<Fabric>(handle), attributes != nullptr ? *attributes : fi_wait_attr{FI_WAIT_UNSPEC});
  });
}

template <class T>
bool may_sleep_on(fid* handle) {
  T& object = behind<T>(handle);
  const Lock lock(object.mutex);
  return object.prepare_to_sleep();
}

bool may_sleep(fid* handle) {
  switch (handle->fclass) {
    case FI_CLASS_CQ: return may_sleep_on<CompletionQueue>(handle);
    case FI_CLASS_CNTR: return may_sleep_on<Counter>(handle);
    case FI_CLASS_EQ: return may_sleep_on<EventQueue>(handle);
    case FI_CLASS_WAIT: return behind<WaitSet>(handle).prepare_to_sleep();
    default: refuse(FI_EINVAL, "fi_trywait takes only completion queues, counters, event queues and wait sets");
  }
}

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) {
  return guarded([&] { return std::all_of(handles, handles + count, may_sleep) ? 0 : -FI_EAGAIN; });
}

fi_ops fabric_base_table = object_table(close_unlocked<Fabric>);
fi_ops_fabric fabric_table = {
    .size = sizeof(fi_ops_fabric),
    .domain = open_from_info<Domain>,
    .passive_ep = open_from_info<PassiveEndpoint>,
    .eq_open = open_event_queue,
    .wait_open = open_wait_set,
    .trywait = try_wait,
    .domain2 = absent,
};

}  // namespace

fi_provider description = {
    .version = FI_VERSION(WEFT_MAJOR, WEFT_MINOR),
    .name = provider_name,
    .getinfo = get_info,
    .fabric = open_fabric,
};

Fabric::Fabric(void* context) : OwnMutex{Mutex(true)}, Object(own_mutex, fabric_base_table, context) {
  ops = &fabric_table;
}

SharedWorker Fabric::client_worker(const Port& port) {
  const Options options = port.options();
  // Each endpoint brings the regions of its own domain.
  const auto open = [&] { return open_worker(options, *front::Owned(front::Registry::open(true)), true); };
  if (port.source().port() != 0) return open();  // a port that the program has chosen is that endpoint's alone
  std::erase_if(client_workers_, [](const auto& entry) { return entry.second.expired(); });
  auto& known = client_workers_[{options.listen, options.secret}];
  SharedWorker worker = known.lock();
  if (!worker) known = worker = open();
  return worker;
}

}  // namespace weft::provider

extern "C" FI_EXT_INI {
  weft::provider::description.fi_version = weft::provider::served_version();
  return &weft::provider::description;
}
