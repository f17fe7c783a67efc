// Implements EventQueue.
#include "front/ofi/events.hpp"

#include "front/ofi/fabric.hpp"

namespace weft::provider {
namespace {

std::string text_of(ConstSpan bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

fi_ops eq_base_table = object_table(close_waitable<EventQueue>, absent, Entry<&EventQueue::control>::call);
fi_ops_eq eq_table = {
    .size = sizeof(fi_ops_eq),
    .read = Entry<&EventQueue::read>::call,
    .readerr = Entry<&EventQueue::read_error>::call,
    .write = Entry<&EventQueue::write>::call,
    .sread = Entry<&EventQueue::wait_and_read>::call,
    // An error's data is what the peer sent with its rejection, and no text.
    .strerror = [](fid_eq* /*queue*/, int number, const void* /*data*/, char* buffer,
                   std::size_t room) { return error_text(number, nullptr, buffer, room); },
};

}  // namespace

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : Object(fabric.mutex, eq_base_table, context),
      Waitable(fabric.mutex, fabric.follow_ups(), attributes.wait_obj, attributes.wait_set),
      fabric_(use(fabric)) {
  check_flags("fi_eq_open", attributes.flags, FI_WRITE | FI_AFFINITY);
  ops = &eq_table;
}

EventQueue::~EventQueue() = default;

void EventQueue::add(Event event) {
  events_.push_back(std::move(event));
  workers().notify();
}

void EventQueue::push(std::uint32_t type, struct fid& about, ConstSpan data, Info info) {
  const std::array<void*, 2> entry{&about, info.get()};
  static_assert(sizeof entry == offsetof(fi_eq_cm_entry, data));
  add({type, &about, text_of(bytes_of(entry)) + text_of(data), std::move(info)});
}

void EventQueue::push_error(struct fid& about, int error, Errc cause, ConstSpan data) {
  add({.about = &about, .bytes = text_of(data), .error = error, .cause = cause});
}

void EventQueue::forget(const struct fid& about) {
  std::erase_if(events_, [&](const Event& event) { return event.about == &about; });
}

ssize_t EventQueue::take(std::uint32_t* type, void* buffer, std::size_t room, std::uint64_t flags) {
  if (events_.empty()) return -FI_EAGAIN;
  Event& event = events_.front();
  if (event.error != 0) return -FI_EAVAIL;
  // Only a connection's data may be cut short.
  if (room < (event.about != nullptr ? sizeof(fi_eq_cm_entry) : event.bytes.size())) return -FI_ETOOSMALL;
  *type = event.type;
  const std::size_t size = event.bytes.copy(static_cast<char*>(buffer), room);
  if ((flags & FI_PEEK) == 0) {
    std::ignore = event.info.release();
    events_.pop_front();
  }
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::read(std::uint32_t* type, void* buffer, std::size_t room, std::uint64_t flags) {
  progress();
  return take(type, buffer, room, flags);
}

ssize_t EventQueue::wait_and_read(std::uint32_t* type, void* buffer, std::size_t room, int timeout,
                                  std::uint64_t flags) {
  wait_until([this] { return has_news(); }, timeout);
  return take(type, buffer, room, flags);
}

ssize_t EventQueue::read_error(fi_eq_err_entry* entry, std::uint64_t flags) {
  if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
  const Event& event = events_.front();
  entry->fid = event.about;
  entry->context = event.about->context;
  entry->data = 0;
  entry->err = event.error;
  entry->prov_errno = static_cast<int>(event.cause);
  hand_over(event.bytes, lent_data_, entry->err_data, entry->err_data_size);
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return sizeof *entry;
}

ssize_t EventQueue::write(std::uint32_t type, const void* buffer, std::size_t size, std::uint64_t flags) {
  check_flags("fi_eq_write", flags, 0);
  add({.type = type, .bytes = std::string(static_cast<const char*>(buffer), size)});
  return static_cast<ssize_t>(size);
}

}  // namespace weft::provider
