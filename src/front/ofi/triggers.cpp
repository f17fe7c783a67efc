// Implements Triggers, and a domain's queue of deferred work.
#include "front/ofi/triggers.hpp"

#include <algorithm>

#include "base/scope_exit.hpp"
#include "front/ofi/endpoint.hpp"

namespace weft::provider {
namespace {

// The context of a post that has both FI_TRIGGER and `deferred_work`.
struct WorkTicket {
  const fi_deferred_work& work;
  void* context;  // the transfer's own
};

// Posts the transfer through its endpoint's own table, as a triggered one.
template <class Op, class Call>
int queue_transfer(const Domain& domain, const fi_deferred_work& work, const Op& transfer, Call call) {
  if (transfer.ep->fid.fclass == FI_CLASS_SRX_CTX || transfer.ep->fid.fclass == FI_CLASS_SEP ||
      endpoint_of(transfer.ep).domain().get() != &domain) {
    refuse(FI_EINVAL, "deferred work needs an endpoint or a scalable endpoint's context, of the same domain");
  }
  auto message = transfer.msg;
  WorkTicket ticket{work, message.context};
  message.context = &ticket;
  return static_cast<int>(call(transfer.ep, &message, transfer.flags | FI_TRIGGER | deferred_work));
}

int queue_change(Domain& domain, const fi_deferred_work& work) {
  if (work.completion_cntr != nullptr) refuse(FI_EINVAL, "deferred work on a counter has no completion_cntr");
  const Lock lock(domain.mutex);
  Counter& changed = counter_of(domain, work.op.cntr->cntr);
  const auto change = [&changed, adds = work.op_type == FI_OP_CNTR_ADD, value = work.op.cntr->value] {
    adds ? changed.add(value) : changed.set(value);
  };
  domain.follow_ups().triggers().add(
      {use(counter_of(domain, work.triggering_cntr)), work.threshold, change, &work, use(changed)});
  domain.follow_ups().run();
  return 0;
}

int queue_work(Domain& domain, const fi_deferred_work& work) {
  const auto fetch = [&](fid_ep* ep, const fi_msg_atomic* message, std::uint64_t flags) {
    const fi_msg_fetch& results = work.op.fetch_atomic->fetch;
    return fi_fetch_atomicmsg(ep, message, results.msg_iov, results.desc, results.iov_count, flags);
  };
  const auto compare = [&](fid_ep* ep, const fi_msg_atomic* message, std::uint64_t flags) {
    const fi_msg_fetch& results = work.op.compare_atomic->fetch;
    const fi_msg_compare& comparands = work.op.compare_atomic->compare;
    return fi_compare_atomicmsg(ep, message, comparands.msg_iov, comparands.desc, comparands.iov_count, results.msg_iov,
                                results.desc, results.iov_count, flags);
  };
  switch (work.op_type) {
    case FI_OP_RECV: return queue_transfer(domain, work, *work.op.msg, fi_recvmsg);
    case FI_OP_SEND: return queue_transfer(domain, work, *work.op.msg, fi_sendmsg);
    case FI_OP_TRECV: return queue_transfer(domain, work, *work.op.tagged, fi_trecvmsg);
    case FI_OP_TSEND: return queue_transfer(domain, work, *work.op.tagged, fi_tsendmsg);
    case FI_OP_READ: return queue_transfer(domain, work, *work.op.rma, fi_readmsg);
    case FI_OP_WRITE: return queue_transfer(domain, work, *work.op.rma, fi_writemsg);
    case FI_OP_ATOMIC: return queue_transfer(domain, work, *work.op.atomic, fi_atomicmsg);
    case FI_OP_FETCH_ATOMIC: return queue_transfer(domain, work, *work.op.fetch_atomic, fetch);
    case FI_OP_COMPARE_ATOMIC: return queue_transfer(domain, work, *work.op.compare_atomic, compare);
    case FI_OP_CNTR_SET:
    case FI_OP_CNTR_ADD: return queue_change(domain, work);
  }
  refuse(FI_ENOSYS, "fi_deferred_work.op_type is unknown");
}

}  // namespace

Triggers::Triggers() = default;
Triggers::~Triggers() = default;

void Triggers::add(Deferred operation) {
  // The node is made first, so that a lack of memory leaves no empty queue.
  std::multimap<std::uint64_t, Deferred> one;
  const std::pair key(operation.counter.get(), operation.work != nullptr);
  const std::uint64_t threshold = operation.threshold;
  one.emplace(threshold, std::move(operation));
  waiting_[key].insert(one.extract(one.begin()));
}

bool Triggers::start_all_due() {
  if (std::exchange(starting_, true)) return false;
  const ScopeExit done([this] { starting_ = false; });
  const auto is_due = [](const auto& queue) {
    const auto [counter, with_errors] = queue.first;
    return counter->value() + (with_errors ? counter->errors() : 0) >= queue.second.begin()->first;
  };
  for (bool any = false;; any = true) {
    auto queue = std::ranges::find_if(waiting_, is_due);
    if (queue == waiting_.end()) return any;
    // The counter's other queue, if it has one, comes next.
    if (const auto other = std::next(queue); other != waiting_.end() && other->first.first == queue->first.first &&
                                             is_due(*other) &&
                                             other->second.begin()->first < queue->second.begin()->first) {
      queue = other;
    }
    const auto first = queue->second.extract(queue->second.begin());
    if (queue->second.empty()) waiting_.erase(queue);
    first.mapped().start();
  }
}

std::optional<Triggers::Deferred> Triggers::take(const Choice& chosen) {
  for (auto queue = waiting_.begin(); queue != waiting_.end(); ++queue) {
    const auto found = std::ranges::find_if(queue->second, [&](const auto& each) { return chosen(each.second); });
    if (found == queue->second.end()) continue;
    Deferred taken = std::move(queue->second.extract(found).mapped());
    if (queue->second.empty()) waiting_.erase(queue);
    return taken;
  }
  return {};
}

void Triggers::drop(const Choice& chosen) {
  for (auto& [key, queue] : waiting_) std::erase_if(queue, [&](const auto& each) { return chosen(each.second); });
  std::erase_if(waiting_, [](const auto& each) { return each.second.empty(); });
}

void defer(ActiveEndpoint& endpoint, const Post& post, std::uint64_t kind, std::function<ssize_t(const Post&)> start) {
  if ((post.flags & endpoint.caps() & FI_TRIGGER) == 0)
    refuse(FI_EBADFLAGS, "the endpoint lacks the capability FI_TRIGGER");
  if ((post.flags & FI_INJECT) != 0) refuse(FI_EBADFLAGS, "a triggered transfer cannot have FI_INJECT");
  if (post.context == nullptr) refuse(FI_EINVAL, "FI_TRIGGER needs an fi_triggered_context");
  Domain& domain = *endpoint.domain();
  Triggers::Deferred operation{.endpoint = &endpoint, .context = post.context, .kind = kind};
  if ((post.flags & deferred_work) != 0) {
    const auto& [work, context] = *static_cast<const WorkTicket*>(post.context);
    operation.counter = use(counter_of(domain, work.triggering_cntr));
    operation.threshold = work.threshold;
    operation.work = &work;
    operation.context = context;
    if (work.completion_cntr != nullptr) operation.changed_counter = use(counter_of(domain, work.completion_cntr));
  } else {
    const auto& trigger = *static_cast<const fi_triggered_context*>(post.context);
    if (trigger.event_type != FI_TRIGGER_THRESHOLD) refuse(FI_ENOSYS, "only FI_TRIGGER_THRESHOLD is supported");
    operation.counter = use(counter_of(domain, trigger.trigger.threshold.cntr));
    operation.threshold = trigger.trigger.threshold.threshold;
  }
  const Post due{post.peer, operation.context, post.flags & ~FI_TRIGGER, post.data, operation.changed_counter.get()};
  operation.start = [&endpoint, due, kind, transfer = std::move(start)] {
    const ssize_t result = guarded([&] {
      endpoint.prepare_transfer();
      return transfer(due);
    });
    if (result != 0) endpoint.reporter().report_unstarted(due, kind, static_cast<int>(-result));
  };
  domain.follow_ups().triggers().add(std::move(operation));
}

int control_work(Domain& domain, int command, void* argument) {
  const auto* const work = static_cast<const fi_deferred_work*>(argument);
  if (work == nullptr && command != FI_FLUSH_WORK) refuse(FI_EINVAL, "the fi_deferred_work is null");
  if (command == FI_QUEUE_WORK) return queue_work(domain, *work);
  const Lock lock(domain.mutex);
  Triggers& triggers = domain.follow_ups().triggers();
  if (command == FI_CANCEL_WORK) {
    return triggers.take([&](const Triggers::Deferred& each) { return each.work == work; }) ? 0 : -FI_ENOENT;
  }
  const fid_cntr* const only = work != nullptr ? work->triggering_cntr : nullptr;
  triggers.drop([&](const Triggers::Deferred& each) {
    return each.work != nullptr && each.counter->domain.get() == &domain &&
           (only == nullptr || only == each.counter.get());
  });
  return 0;
}

}  // namespace weft::provider
