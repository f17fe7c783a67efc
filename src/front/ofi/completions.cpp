// Implements CompletionQueue and Counter.
#include "front/ofi/completions.hpp"

#include <algorithm>

#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

constexpr std::size_t first_ring_size = 256;
constexpr unsigned reads_per_forced_poll = 64;

template <class Format>
fi_ops_cq queue_table = {
    .size = sizeof(fi_ops_cq),
    .read =
        [](fid_cq* queue, void* buffer, std::size_t count) {
          return Entry<&CompletionQueue::read<Format>>::call(queue, buffer, count, nullptr);
        },
    .readfrom = Entry<&CompletionQueue::read<Format>>::call,
    .readerr = Entry<&CompletionQueue::read_error>::call,
    .sread = [](fid_cq* queue, void* buffer, std::size_t count, const void* condition,
                int timeout) { return fi_cq_sreadfrom(queue, buffer, count, nullptr, condition, timeout); },
    .sreadfrom = Entry<&CompletionQueue::wait_and_read<Format>>::call,
    .signal = [](fid_cq* queue) { return behind<CompletionQueue>(queue).signal(); },
    .strerror = [](fid_cq* /*queue*/, int number, const void* data, char* buffer,
                   std::size_t room) { return error_text(number, static_cast<const char*>(data), buffer, room); },
};

fi_ops_cntr counter_table = {
    .size = sizeof(fi_ops_cntr),
    .read = Entry<&Counter::read>::call,
    .readerr = Entry<&Counter::read_errors>::call,
    .add = Entry<&Counter::change_and_trigger<&Counter::add>>::call,
    .set = Entry<&Counter::change_and_trigger<&Counter::set>>::call,
    .wait = Entry<&Counter::wait>::call,
    .adderr = Entry<&Counter::change_and_trigger<&Counter::add_errors>>::call,
    .seterr = Entry<&Counter::change_and_trigger<&Counter::set_errors>>::call,
};

template <class T>
fi_ops queue_base_table = object_table(close_waitable<T>, absent, Entry<&T::control>::call);

}  // namespace

CompletionQueue::CompletionQueue(Domain& owner, fi_cq_attr& attributes, void* context)
    : Object(owner.mutex, queue_base_table<CompletionQueue>, context),
      Waitable(owner.mutex, owner.follow_ups(), attributes.wait_obj, attributes.wait_set),
      domain(use(owner)),
      ring_(first_ring_size),
      mask_(first_ring_size - 1) {
  check_flags("fi_cq_open", attributes.flags, FI_AFFINITY);
  if (attributes.format == FI_CQ_FORMAT_UNSPEC) attributes.format = FI_CQ_FORMAT_CONTEXT;
  switch (attributes.format) {
    case FI_CQ_FORMAT_CONTEXT: ops = &queue_table<fi_cq_entry>; break;
    case FI_CQ_FORMAT_MSG: ops = &queue_table<fi_cq_msg_entry>; break;
    case FI_CQ_FORMAT_DATA: ops = &queue_table<fi_cq_data_entry>; break;
    case FI_CQ_FORMAT_TAGGED: ops = &queue_table<fi_cq_tagged_entry>; break;
    default: refuse(FI_EINVAL, "fi_cq_attr.format is {}, which is unknown", static_cast<int>(attributes.format));
  }
}

CompletionQueue::~CompletionQueue() = default;

void CompletionQueue::grow() {
  std::vector<Slot> larger(2 * ring_.size());
  for (std::uint64_t at = head_; at != tail_; ++at) larger[at & (larger.size() - 1)] = ring_[at & mask_];
  ring_ = std::move(larger);
  mask_ = ring_.size() - 1;
}

void CompletionQueue::push_error(const fi_cq_err_entry& entry, std::string text, fi_addr_t source) {
  failures_.push_back({entry, std::move(text), source, tail_});
  workers().notify();
}

template <class Format>
[[gnu::always_inline]] inline ssize_t CompletionQueue::take(void* buffer, std::size_t count, fi_addr_t* sources) {
  const std::uint64_t ready = (failures_.empty() ? tail_ : failures_.front().place) - head_;
  if (ready == 0) return failures_.empty() ? -FI_EAGAIN : -FI_EAVAIL;
  count = std::min(count, ready);
  for (std::size_t i = 0; i < count; ++i) {
    const Slot& slot = ring_[head_++ & mask_];
    std::memcpy(static_cast<Format*>(buffer) + i, &slot.entry, sizeof(Format));
    if (sources != nullptr) sources[i] = slot.source;
  }
  return static_cast<ssize_t>(count);
}

template <class Format>
ssize_t CompletionQueue::read(void* buffer, std::size_t count, fi_addr_t* sources) {
  // Programs read until the queue is empty, and only then act on what they got. Polling the links for that last read
  // would put a cache miss or a system call in front of every answer, so it is left to the read after it.
  bool polls = !just_drained_ && tail_ - head_ < count;
  // One that always finds the entries of its own sends must still hear of what has arrived.
  if (!polls) polls = ++unpolled_ % reads_per_forced_poll == 0;
  if (polls || count == 0) progress();
  const ssize_t taken = take<Format>(buffer, count, sources);
  just_drained_ = polls && taken > 0 && head_ == tail_;
  return taken;
}

// A threshold is only a hint, so the first entry ends the wait.
template <class Format>
ssize_t CompletionQueue::wait_and_read(void* buffer, std::size_t count, fi_addr_t* sources, const void* /*condition*/,
                                       int timeout) {
  wait_until([this] { return has_news() || take_signal(); }, timeout);
  return take<Format>(buffer, count, sources);
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* entry, std::uint64_t /*flags*/) {
  if (failures_.empty()) return -FI_EAGAIN;
  Failure& failure = failures_.front();
  void* data = entry->err_data;
  std::size_t size = 0;  // without a text, the caller's buffer is left alone
  if (!failure.text.empty()) {
    size = entry->err_data_size;
    failure.text = failure.text.substr(0, max_error_data - 1) + '\0';
  }
  hand_over(std::move(failure.text), lent_text_, data, size);
  if (size != 0) static_cast<char*>(data)[size - 1] = '\0';  // also when it was cut to the caller's buffer
  *entry = failure.entry;
  entry->err_data = data;
  entry->err_data_size = size;
  // Since API 1.20 the entry ends with a `src_addr`, which this header lacks.
  if (domain->fabric->api_version >= FI_VERSION(1, 20)) {
    store(reinterpret_cast<std::byte*>(entry) + offsetof(fi_cq_err_entry, err_data_size) + sizeof size, failure.source);
  }
  failures_.pop_front();
  return 1;
}

int CompletionQueue::signal() {
  signalled_ = true;
  workers().interrupt();
  return 0;
}

Counter::Counter(Domain& owner, const fi_cntr_attr& attributes, void* context)
    : Object(owner.mutex, queue_base_table<Counter>, context),
      Waitable(owner.mutex, owner.follow_ups(), attributes.wait_obj, attributes.wait_set),
      domain(use(owner)) {
  check_flags("fi_cntr_open", attributes.flags, 0);
  if (load<int>(bytes_of(attributes.events).data()) != FI_CNTR_EVENTS_COMP) {
    refuse(FI_ENOSYS, "fi_cntr_attr.events: only completions can be counted");
  }
  ops = &counter_table;
  domain->add(*this);
}

Counter::~Counter() { domain->remove(*this); }

template <auto Change>
int Counter::change_and_trigger(std::uint64_t value) {
  (this->*Change)(value);
  domain->follow_ups().triggers().start_due();
  return 0;
}

std::uint64_t Counter::look(const std::uint64_t& field) {
  progress();
  changes_read_ = changes_;
  return field;
}

int Counter::wait(std::uint64_t threshold, int timeout) {
  const std::uint64_t errors = errors_;
  if (!wait_until([&] { return value_ >= threshold || errors_ != errors; }, timeout)) return -FI_ETIMEDOUT;
  changes_read_ = changes_;
  return value_ >= threshold ? 0 : -FI_EAVAIL;
}

Counter& counter_of(const Domain& domain, fid_cntr* handle) {
  if (handle == nullptr || handle->fid.fclass != FI_CLASS_CNTR || behind<Counter>(handle).domain.get() != &domain) {
    refuse(FI_EINVAL, "a counter of the same domain is needed");
  }
  return behind<Counter>(handle);
}

}  // namespace weft::provider
