// Implements Endpoints.
#include "front/ucp/endpoints.hpp"

#include "front/ucp/worker.hpp"

namespace weft::ucp {
namespace {

// A program is never told that a reply endpoint has gone, so its handle stays valid until this many others have ended.
constexpr std::size_t max_retired = 1024;
// The most that one peer can make this worker keep, by creating endpoints that the program here does not.
constexpr std::size_t max_unpaired = 4096;

}  // namespace

Endpoints::Endpoints(Worker& worker, front::Endpoint core) : worker_(worker), core_(core) {
  core_.on_peer(front::method_callback<&Endpoints::on_peer>(*this));
}

Endpoint& Endpoints::make(Endpoint::Origin origin) {
  ++last_serial_;
  return all_.try_emplace(last_serial_, worker_, last_serial_, origin).first->second;
}

Connection& Endpoints::connection(front::Peer peer) {
  const auto [entry, fresh] = connections_.try_emplace(peer.ref().id, *this, peer);
  if (fresh && peer.status().error != no_error) entry->second.watch(core_);  // its end may have been reported already
  return entry->second;
}

Endpoint& Endpoints::numbered(Connection& connection, std::uint32_t number) {
  auto& endpoints = connection.endpoints;
  if (const auto found = endpoints.find(number); found != endpoints.end()) return *found->second;
  if (endpoints.size() >= connection.created + max_unpaired) {
    const auto oldest = std::ranges::find_if(endpoints, [](auto& each) { return !each.second->created_by_program(); });
    if (oldest != endpoints.end()) retire(*endpoints.extract(oldest).mapped());
  }
  Endpoint& endpoint = make(Endpoint::Origin::address);
  endpoint.set_peer(connection.peer(), number);
  endpoint.establish();
  return *(endpoints[number] = &endpoint);
}

Endpoint& Endpoints::open(const Contact& contact, bool loopback, const ucp_ep_params_t& params) {
  Connection& shared = connection(core_.connect(contact));
  // The one that was made for replies will not do if the program is closing it.
  if (numbered(shared, shared.created).closing()) shared.endpoints.erase(shared.created);
  Endpoint& endpoint = numbered(shared, shared.created);
  if (!loopback && contact.worker == worker_.core().contact().worker) {
    endpoint.set_peer(shared.peer(), shared.created ^ 1);
  }
  ++shared.created;
  endpoint.configure(params);
  if (endpoint.reports_failure()) shared.watch(core_);
  note_readable(endpoint);
  return endpoint;
}

Endpoint& Endpoints::open(const ucp_ep_params_t& params, const std::function<void(Endpoint&)>& connect) {
  Endpoint& endpoint = make(Endpoint::Origin::socket);
  try {
    endpoint.configure(params);
    connect(endpoint);
  } catch (...) {
    if (endpoint.peer()) endpoint.peer().abort();
    remove(endpoint);
    throw;
  }
  return endpoint;
}

Connection& Endpoints::attach(Endpoint& endpoint, front::Peer peer) {
  detach(endpoint);
  endpoint.set_peer(peer, Label::sole);
  Connection& own = connections_.try_emplace(peer.ref().id, *this, peer).first->second;
  own.endpoints[Label::sole] = &endpoint;
  return own;
}

void Endpoints::detach(Endpoint& endpoint) {
  const auto found = connections_.find(endpoint.peer().ref().id);
  if (!endpoint.peer() || found == connections_.end()) return;
  auto& endpoints = found->second.endpoints;
  for (const std::uint32_t number : {endpoint.remote_number(), endpoint.remote_number() ^ 1}) {
    const auto entry = endpoints.find(number);
    if (entry != endpoints.end() && entry->second == &endpoint) endpoints.erase(entry);
  }
  if (endpoint.origin() == Endpoint::Origin::socket) connections_.erase(found);
}

void Endpoints::remove(Endpoint& endpoint) {
  detach(endpoint);
  all_.erase(endpoint.serial());
}

void Endpoints::retire(Endpoint& endpoint) {
  endpoint.end(UCS_ERR_CONNECTION_RESET, true);
  endpoint.stream().discard_data();
  retired_.push_back(endpoint.serial());
  if (retired_.size() <= max_retired) return;
  // Messages that name the oldest may still wait for their handlers, so this waits behind them.
  Requests& requests = worker_.requests();
  requests.settle(requests.make_own<&Endpoints::forget_oldest>(*this), UCS_OK);
}

void Endpoints::forget_oldest(ucs_status_t /*turn*/) {
  Endpoint* const oldest = find(retired_.front());
  retired_.pop_front();
  if (oldest != nullptr && !oldest->created_by_program()) all_.erase(oldest->serial());
}

void Endpoints::end(Connection& connection, Errc error) {
  const auto ended = connections_.extract(connection.peer().ref().id);
  const bool in_good_order = error == Errc::peer_closed;
  if (!connection.endpoints.empty()) {
    const std::string why = connection.peer().describe(error);
    const Log& log = worker_.core().log();
    in_good_order || error == Errc::peer_failed ? log.info("{}", why) : log.warn("{}", why);
  }
  for (const auto& [number, endpoint] : connection.endpoints) {
    endpoint->end(status_of(error), in_good_order);
    if (!endpoint->created_by_program()) retire(*endpoint);
  }
}

void Endpoints::on_peer(front::Request event) {
  const auto found = connections_.find(event.outcome().peer.id);
  if (found == connections_.end()) return;
  const Errc error = event.outcome().error;
  if (const auto on_answer = std::exchange(found->second.on_answer, {})) return on_answer(error);
  if (error != no_error) end(found->second, error);
}

void Endpoints::watch(const Endpoint& endpoint) {
  const auto found = connections_.find(endpoint.peer().ref().id);
  if (endpoint.open() && found != connections_.end()) found->second.watch(core_);
}

Endpoint* Endpoints::find(std::uint64_t serial) {
  const auto found = all_.find(serial);
  return found != all_.end() ? &found->second : nullptr;
}

Endpoint* Endpoints::find(PeerRef peer, std::uint32_t number) const {
  const auto connection = connections_.find(peer.id);
  if (connection == connections_.end()) return nullptr;
  const auto found = connection->second.endpoints.find(number);
  return found != connection->second.endpoints.end() ? found->second : nullptr;
}

Endpoint* Endpoints::for_reply(front::Peer peer, std::uint32_t number) {
  return number == Label::sole ? find(peer.ref(), number) : &numbered(connection(peer), number);
}

// Bytes for an endpoint that the program has closed are dropped. Those for one that it has yet to create wait there.
void Endpoints::deliver_stream(front::Peer peer, std::uint32_t number, front::Message message) {
  Endpoint* endpoint = find(peer.ref(), number);
  if (endpoint == nullptr || !endpoint->created_by_program()) {
    if (number == Label::sole || peer.status().error != no_error || number < connection(peer).created) return;
    endpoint = &numbered(connection(peer), number);
  }
  endpoint->stream().arrive(message);
  note_readable(*endpoint);
}

void Endpoints::note_readable(Endpoint& endpoint) {
  if (endpoint.created_by_program() && endpoint.stream().has_data() && !endpoint.Hook<Stream>::is_linked()) {
    readable_.push_back(endpoint);
  }
}

Endpoint* Endpoints::next_readable() {
  for (auto next = readable_.begin(); next != readable_.end();) {
    Endpoint& endpoint = *next++;
    if (endpoint.stream().receive_is_due()) continue;
    endpoint.Hook<Stream>::unlink();
    if (endpoint.stream().has_data()) return &endpoint;
  }
  return nullptr;
}

void Endpoints::flush(Request& whole) {
  Requests& requests = worker_.requests();
  requests.in_parts(whole, [&] {
    for (auto& [serial, endpoint] : all_) {
      endpoint.flush_as_part(whole);
    }
  });
}

void Endpoints::fence() {
  for (; !unfenced_.empty(); unfenced_.pop_front()) unfenced_.front().fence();
}

}  // namespace weft::ucp
