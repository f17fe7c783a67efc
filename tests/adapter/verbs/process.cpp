// Implements Process.
#include "adapter/verbs/process.hpp"

#include <pthread.h>

namespace weft::test::adapter {
namespace {

Process* in_child = nullptr;

}  // namespace

Process& Process::current() {
  static Process* const first = start();  // never destroyed, since verbs are called during exit
  return in_child != nullptr ? *in_child : *first;
}

Process* Process::start() {
  auto* const process = new Process;
  if (const char* const limit = std::getenv(model::locked_limit_variable)) {
    process->controls.locked_limit = std::stoull(limit);
  }
  pthread_atfork(nullptr, nullptr, restart_in_child);
  return process;
}

// Another thread may have held the lock, so the old state is abandoned. Closing the line lets the fabric see the
// parent's death.
void Process::restart_in_child() {
  Process& parent = current();
  parent.line.close();
  in_child = new Process;
  in_child->parent_ = &parent;
  in_child->controls = {.locked_limit = parent.controls.locked_limit, .pinning_speed = parent.controls.pinning_speed};
}

std::vector<Device*> Process::present_devices() {
  const char* const text = std::getenv(model::devices_variable);
  if (const std::string description = text != nullptr ? text : ""; description != description_) {
    described_.clear();
    for (const model::Device& each : model::parse_devices(description)) {
      described_.push_back(&devices.emplace_back(each, described_.size() + 1));
    }
    description_ = description;
  }
  std::erase_if(described_, [](const Device* device) { return device->removed; });
  return described_;
}

void Process::remove(Device& device) {
  device.removed = true;
  // A queue pair goes before its queues, since it is newer.
  for (const auto& [id, object] : ids_) {
    if (object->device != &device) continue;
    if (object->tally == &model::Alive::contexts) line.ask(Raise{id, {id, IBV_EVENT_DEVICE_FATAL}});
    line.ask(Destroy{id});
  }
}

Object* Process::find(Id id) const {
  const auto found = ids_.find(id);
  return found == ids_.end() ? nullptr : found->second;
}

Object& Process::adopt(const void* handle, std::unique_ptr<Object> object, std::initializer_list<Object*> used) {
  Object& added = *object;
  added.id = ++last_id_;
  for (Object* each : used) {
    if (each == nullptr) continue;
    if (added.device == nullptr) added.device = each->device;
    ++each->users;
    added.used.push_back(each);
  }
  if (added.tally != nullptr) count(*added.device, [&](model::Counters& each) { ++(each.alive.*added.tally); });
  ids_[added.id] = &added;
  objects_[handle] = std::move(object);
  return added;
}

int Process::destroy(const void* handle) {
  const Object& object = get<Object>(handle);
  require(object.users == 0, "destroying an object that is still in use");
  require(object.unacknowledged == 0, "destroying an object that has unacknowledged events");
  Device& device = *object.device;
  line.ask(Destroy{object.id});
  for (Object* each : object.used) --each->users;
  if (object.tally != nullptr) count(device, [&](model::Counters& each) { --(each.alive.*object.tally); });
  refund(device, object.locked);
  ids_.erase(object.id);
  objects_.erase(handle);
  if (objects_.empty()) line.close();
  return device.removed ? EIO : 0;
}

std::optional<std::size_t> Process::charge(Device& device, std::size_t bytes) {
  const auto page = static_cast<std::size_t>(getpagesize());
  bytes = (bytes + page - 1) / page * page;
  if (bytes != 0 && counters.alive.locked_bytes + bytes > controls.locked_limit) {
    count(device, [](model::Counters& each) { ++each.refused_for_memory; });
    return std::nullopt;
  }
  count(device, [&](model::Counters& each) { each.alive.locked_bytes += bytes; });
  return bytes;
}

void Process::refund(Device& device, std::size_t bytes) {
  count(device, [&](model::Counters& each) { each.alive.locked_bytes -= bytes; });
}

}  // namespace weft::test::adapter
