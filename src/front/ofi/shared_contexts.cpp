// Implements SharedTransmitContext and SharedReceiveContext.
#include "front/ofi/shared_contexts.hpp"

#include <algorithm>

#include "front/ofi/tables.hpp"
#include "front/ofi/transfer.hpp"

namespace weft::provider {
namespace {

fi_ops shared_transmit_base_table = object_table(close_entry<SharedTransmitContext>);
fi_ops shared_receive_base_table =
    object_table(close_entry<SharedReceiveContext>, absent, Entry<&SharedReceiveContext::control>::call);
fi_ops_ep shared_transmit_table = endpoint_table_with();
fi_ops_ep shared_receive_table = endpoint_table_with({.cancel = Entry<&SharedReceiveContext::cancel>::call});
fi_ops_cm no_connection_table = connection_table_with();

ssize_t receive_shared(fid_ep* handle, Space space, const fi_msg_tagged& message,
                       std::optional<std::uint64_t> flags = {}) {
  return Entry<&SharedReceiveContext::receive>::call(
      handle, space, &message, flags.value_or(behind<SharedReceiveContext>(handle).default_flags()));
}

fi_ops_msg shared_message_table = {
    sizeof(fi_ops_msg),
    [](fid_ep* handle, void* buffer, std::size_t size, void* /*descriptor*/, fi_addr_t from, void* context) {
      const iovec piece{buffer, size};
      return fi_recvv(handle, &piece, nullptr, 1, from, context);
    },
    [](fid_ep* handle, const iovec* pieces, void** /*descriptors*/, std::size_t count, fi_addr_t from, void* context) {
      return receive_shared(handle, Space::untagged, {pieces, nullptr, count, from, 0, 0, context});
    },
    [](fid_ep* handle, const fi_msg* message, std::uint64_t flags) {
      return receive_shared(handle, Space::untagged,
                            {message->msg_iov, nullptr, message->iov_count, message->addr, 0, 0, message->context},
                            flags);
    },
    absent,
    absent,
    absent,
    absent,
    absent,
    absent};

fi_ops_tagged shared_tagged_table = {sizeof(fi_ops_tagged),
                                     [](fid_ep* handle, void* buffer, std::size_t size, void* /*descriptor*/,
                                        fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context) {
                                       const iovec piece{buffer, size};
                                       return fi_trecvv(handle, &piece, nullptr, 1, from, tag, ignore, context);
                                     },
                                     [](fid_ep* handle, const iovec* pieces, void** /*descriptors*/, std::size_t count,
                                        fi_addr_t from, std::uint64_t tag, std::uint64_t ignore, void* context) {
                                       return receive_shared(handle, Space::tagged,
                                                             {pieces, nullptr, count, from, tag, ignore, context});
                                     },
                                     [](fid_ep* handle, const fi_msg_tagged* message, std::uint64_t flags) {
                                       return receive_shared(handle, Space::tagged, *message, flags);
                                     },
                                     absent,
                                     absent,
                                     absent,
                                     absent,
                                     absent,
                                     absent};

// The post as that endpoint's own.
Post at_endpoint(ActiveEndpoint& endpoint, Post post) {
  post.flags = endpoint.reporter().reception().flags(post.flags);
  return post;
}

}  // namespace

SharedTransmitContext::SharedTransmitContext(Domain& owner, void* context)
    : Object(owner.mutex, shared_transmit_base_table, context), domain(use(owner)) {
  ops = &shared_transmit_table;
}

const SharedWorker& SharedTransmitContext::worker(const Port& port) {
  if (!worker_) worker_ = domain->open_workers(port, 1).front();
  return worker_;
}

SharedReceiveContext::SharedReceiveContext(Domain& owner, const fi_rx_attr* attributes, void* context)
    : Object(owner.mutex, shared_receive_base_table, context), domain(use(owner)) {
  if (attributes != nullptr) defaults_.set(FI_RECV | attributes->op_flags);
  check_flags("fi_srx_context", defaults_.receive, FI_COMPLETION);
  ops = &shared_receive_table;
  cm = &no_connection_table;
  set_transfer_tables(*this, Directions::none);
  msg = &shared_message_table;
  tagged = &shared_tagged_table;
}

SharedReceiveContext::Source::~Source() {
  if (next_arrival) next_arrival.release();
}

// The watch comes first, so that no message falls between it and the search.
void SharedReceiveContext::Source::watch() {
  const front::Posted posted = endpoint.core().watch_for_next(space);
  if (!posted.request) front::throw_refusal(posted.error);
  next_arrival = posted.request;
  next_arrival.report_to(front::method_callback<&Source::on_arrival>(*this));
  if (!is_linked()) owner.queues(space).holding.push_back(*this);
  owner.serve(*this);
}

void SharedReceiveContext::Source::on_arrival(front::Request finished) {
  next_arrival = {};
  if (finished.outcome().error == no_error) watch();
}

void SharedReceiveContext::add(ActiveEndpoint& endpoint) {
  std::list<Source>& sources = members_.emplace_back(&endpoint, std::list<Source>()).second;
  for (const Space space : {Space::tagged, Space::untagged}) sources.emplace_back(*this, endpoint, space).watch();
  if (!endpoint.is_connected_type())
    endpoint.core().on_peer(front::method_callback<&SharedReceiveContext::on_peer>(*this));
}

void SharedReceiveContext::remove(ActiveEndpoint& endpoint) {
  if (!endpoint.is_connected_type()) attempt([&] { endpoint.core().on_peer({}); });
  members_.remove_if([&](const auto& member) { return member.first == &endpoint; });
  if (!endpoint.worker().inherited())
    attempt([this] { fail_receives_from_the_dead(); });  // it may have had their last link
}

// One whose address names nobody suits every endpoint, so that it is refused there.
bool SharedReceiveContext::suits(ActiveEndpoint& endpoint, const Receive& receive) {
  bool found = true;
  attempt([&] { found = has_message(endpoint, receive.selector, receive.post.peer); });
  return found;
}

void SharedReceiveContext::post_at(ActiveEndpoint& endpoint, Receives::iterator receive) {
  const Space space = receive->selector.space;
  const Post post = at_endpoint(endpoint, receive->post);
  const int result = attempt([&] { post_receive(endpoint, receive->selector, receive->buffers, post); });
  queues(space).waiting.erase(receive);
  if (result != 0) endpoint.reporter().report_unstarted(post, FI_RECV | kind_of(space), -result);
}

// Posts there each waiting receive for which it holds a message.
void SharedReceiveContext::serve(Source& source) {
  ActiveEndpoint& endpoint = source.endpoint;
  Receives& waiting = queues(source.space).waiting;
  endpoint.prepare_transfer();
  while (endpoint.core().probe({.space = source.space, .ignore = ~std::uint64_t{0}})) {
    // The keeper may add a message during a search, so a receive is the oldest only if a later search finds none older.
    const auto first_before = [&](Receives::iterator end) {
      return std::find_if(waiting.begin(), end, [&](const Receive& each) { return suits(endpoint, each); });
    };
    auto oldest = waiting.end();
    for (auto found = first_before(oldest); found != oldest; found = first_before(oldest)) oldest = found;
    if (oldest == waiting.end()) return;
    post_at(endpoint, oldest);
  }
  source.unlink();
}

// Null unless the receive is from a peer that has failed, and of which no endpoint has, or can still get, a message.
ActiveEndpoint* SharedReceiveContext::where_source_has_failed(const Receive& receive) const {
  ActiveEndpoint* failed_at = nullptr;
  for (const auto& [endpoint, sources] : members_) {
    if (!endpoint->directs(receive.post.peer)) return nullptr;
    front::PeerStatus status{};
    if (attempt([&] { status = endpoint->peers().source(receive.post.peer).status(); }) != 0) return nullptr;
    // In this order, since the keeper may add a last message until the session has ended.
    if ((!status.ended && !status.link.empty()) || suits(*endpoint, receive)) return nullptr;
    if (status.ended && status.error != Errc::peer_closed) failed_at = endpoint;
  }
  return failed_at;
}

void SharedReceiveContext::on_peer(front::Request event) {
  if (event.outcome().error != no_error) fail_receives_from_the_dead();
}

void SharedReceiveContext::fail_receives_from_the_dead() {
  for (Queues& each : queues_) {
    for (auto next = each.waiting.begin(); next != each.waiting.end();) {
      const auto receive = next++;
      if (ActiveEndpoint* const endpoint = where_source_has_failed(*receive)) post_at(*endpoint, receive);
    }
  }
}

ssize_t SharedReceiveContext::receive(Space space, const fi_msg_tagged* message, std::uint64_t flags) {
  check_flags("a receive on a shared context", flags, plain_receive_flags | probe_flags);
  Receive wanted{{space, message->tag, message->ignore},
                 {message->msg_iov, message->msg_iov + message->iov_count},
                 {message->addr, message->context, flags}};
  if ((flags & probe_flags) != 0) return probe(wanted);
  Queues& its = queues(space);
  const auto added = its.waiting.insert(its.waiting.end(), wanted);
  if (ActiveEndpoint* const endpoint = where_source_has_failed(wanted)) {
    post_at(*endpoint, added);
    return 0;
  }
  // Each source is looked at once. One that is served goes to the back, so that the endpoints take turns.
  List<Source> served;
  const ScopeExit put_back([&] { its.holding.splice(its.holding.end(), served); });
  for (auto next = its.holding.begin(); next != its.holding.end() && !its.waiting.empty();) {
    Source& source = *next++;
    if (!suits(source.endpoint, wanted)) continue;
    source.unlink();
    served.push_back(source);
    serve(source);
  }
  return 0;
}

// Hands it to the endpoint that has such a message, or has claimed one for its context.
ssize_t SharedReceiveContext::probe(const Receive& receive) {
  const bool peeks = (receive.post.flags & FI_PEEK) != 0;
  for (auto& [endpoint, sources] : members_) {
    const bool found = peeks ? has_spare_message(sources, receive) : endpoint->claims().contains(receive.post.context);
    if (found) return post_receive(*endpoint, receive.selector, receive.buffers, at_endpoint(*endpoint, receive.post));
  }
  if (!peeks) refuse(FI_EINVAL, "FI_CLAIM and FI_DISCARD need FI_PEEK, or a context that has claimed a message");
  report_no_message(oldest_endpoint(), receive.selector, receive.post);
  return 0;
}

// Whether a message for the peek is left there once the waiting receives have had theirs.
bool SharedReceiveContext::has_spare_message(std::list<Source>& sources, const Receive& peek) {
  Source& source = *std::ranges::find(sources, peek.selector.space, &Source::space);
  const Receives& waiting = queues(source.space).waiting;
  source.endpoint.progress();
  while (has_message(source.endpoint, peek.selector, peek.post.peer)) {
    const std::size_t before = waiting.size();
    serve(source);
    if (waiting.size() == before) return true;
  }
  return false;
}

// For an entry that belongs to none in particular.
ActiveEndpoint& SharedReceiveContext::oldest_endpoint() const {
  if (members_.empty()) refuse(FI_ENOCQ, "no endpoint of the shared context has been enabled, so it has no queue");
  return *members_.front().first;
}

ssize_t SharedReceiveContext::cancel(void* context) {
  for (const Space space : {Space::tagged, Space::untagged}) {
    std::list<Receive>& waiting = queues(space).waiting;
    const auto found = std::ranges::find(waiting, context, [](const Receive& each) { return each.post.context; });
    if (context == nullptr || found == waiting.end()) continue;
    oldest_endpoint().reporter().report_unstarted(found->post, FI_RECV | kind_of(space), FI_ECANCELED);
    waiting.erase(found);
    domain->follow_ups().triggers().start_due();
    return 0;
  }
  const auto cancels = [context](const auto& member) { return member.first->cancel(context) == 0; };
  return std::ranges::any_of(members_, cancels) ? 0 : -FI_ENOENT;
}

}  // namespace weft::provider
