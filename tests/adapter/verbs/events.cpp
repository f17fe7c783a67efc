// The verbs for completion channels and asynchronous events.
#include "adapter/verbs/process.hpp"

namespace weft::test::adapter {
namespace {

// Passes the next event to `take`, skipping those whose object has been destroyed. It waits without the lock.
template <class Take>
int read_event(int pipe, const Take& take) {
  while (true) {
    Event event{};
    const ssize_t size = read(pipe, &event, sizeof event);
    if (size == 0) errno = EIO;
    if (size <= 0) return -1;
    const Locked model;
    if (Object* const object = model->find(event.object)) {
      take(*object, event.type);
      return 0;
    }
  }
}

void acknowledge(const void* handle, unsigned count) {
  const Locked model;
  auto& object = model->get<Object>(handle);
  require(count <= object.unacknowledged, "acknowledging an event that was not read");
  object.unacknowledged -= count;
}

}  // namespace
}  // namespace weft::test::adapter

using namespace weft::test;
using namespace weft::test::adapter;

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  const Locked model;
  auto& owner = model->get<Context>(context);
  if (owner.device->removed) return refuse(EIO);
  auto [events, input] = Descriptor::pipe();
  if (!events) return nullptr;
  auto made = std::make_unique<Channel>();
  ibv_comp_channel* const channel = made.get();
  *channel = {.context = context, .fd = events.get()};
  made->events = std::move(events);
  model->line.ask(AddPipe{model->add(channel, std::move(made), {&owner}).id}, input.get());
  return channel;
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) { return Locked()->destroy(channel); }

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  Locked()->get<Channel>(channel);
  return read_event(channel->fd, [&](Object& object, ibv_event_type) {
    ++object.unacknowledged;
    *cq = &static_cast<Cq&>(object);
    *cq_context = (*cq)->cq_context;
  });
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { acknowledge(cq, nevents); }

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  {
    const Locked model;
    model->count(*model->get<Context>(context).device, [](model::Counters& each) { ++each.async_event_reads; });
  }
  return read_event(context->async_fd, [&](Object& object, ibv_event_type type) {
    *event = {.event_type = type};
    if (type == IBV_EVENT_DEVICE_FATAL) return;
    ++object.unacknowledged;
    event->element.qp = &static_cast<Qp&>(object);
  });
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type != IBV_EVENT_DEVICE_FATAL) acknowledge(event->element.qp, 1);
}
