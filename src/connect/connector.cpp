// Implements Connector.
#include "connect/connector.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "connect/acceptor.hpp"
#include "connect/dialler.hpp"

namespace weft {
namespace {

std::string this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("pid {} on {}", getpid(), host.data());
}

// The "host:port" texts that certainly lead to the other end. An address that it merely claims does not count, since
// many hosts have the same private ones.
std::vector<std::string> places_of(const Handshake& handshake) {
  const Hello& theirs = *handshake.theirs();
  const SocketAddress source = handshake.info(false).remote.with_port(theirs.port);
  const bool here = handshake.path() == Path::local || source.loopback();
  std::vector<std::string> places;
  for (const SocketAddress& candidate : theirs.candidates) {
    if (here || candidate == source) places.push_back(candidate.str());
  }
  if (here && theirs.listens_everywhere) places.push_back(fmt::format("127.0.0.1:{}", theirs.port));
  return places;
}

std::string place_of(const Contact& contact) {
  return contact.candidates.empty() ? contact.describe() : contact.candidates[0].str();
}

template <class Key>
Session* live(const std::unordered_map<Key, Session*>& map, const Key& key) {
  const auto found = map.find(key);
  return found != map.end() && found->second->main().error() == no_error ? found->second : nullptr;
}

template <class Key>
void erase_if_its(std::unordered_map<Key, Session*>& map, const Key& key, const Session& session) {
  if (const auto found = map.find(key); found != map.end() && found->second == &session) map.erase(found);
}

}  // namespace

Connector::Connector(const Settings& settings, Resources& resources, PeerTable& peers, LinkSet& links,
                     const SharedPort& port, Features features)
    : settings_(settings),
      resources_(resources),
      peers_(peers),
      links_(links),
      allowed_links_(weft::allowed_links(settings)),
      contact_{.worker = random_value<std::uint64_t>() | 1,  // never 0
               .token = random_value<Token>(),
               .port = port.number,
               .candidates = port.candidates},
      accept_queue_(resources.reactor.sleep()) {
  hello_.worker = contact_.worker;
  hello_.process = this_process();
  hello_.encrypt = settings.flag("encrypt");
  for (const LinkType* const link : allowed_links_) hello_.links.emplace_back(link->name);
  hello_.listens_everywhere = port.everywhere;
  hello_.port = port.number;
  hello_.candidates = port.candidates;
  hello_.features = features;
  peers_.set_connector(this);
}

Connector::~Connector() {
  stop_accepting();
  peers_.set_connector(nullptr);
}

Session& Connector::add(const Contact& contact, std::shared_ptr<Mailbox> mailbox) {
  Session& session = peers_.add(std::move(mailbox));
  session.profile().worker = contact.worker;
  session.profile().name = contact.describe();
  entries_[&session].contact = contact;
  if (contact.worker != 0) by_worker_[contact.worker] = &session;
  return session;
}

void Connector::add_place(Session& session, std::string place) {
  by_place_[place] = &session;
  entries_.at(&session).places.push_back(std::move(place));
}

Session* Connector::usable(const Contact& contact) const {
  return contact.worker != 0 ? live(by_worker_, contact.worker) : live(by_place_, place_of(contact));
}

Session& Connector::connect(const Contact& contact, std::shared_ptr<Mailbox> mailbox) {
  if (Session* const known = usable(contact)) return *known;
  Session& session = add(contact, std::move(mailbox));
  if (contact.worker == 0) add_place(session, place_of(contact));
  if (contact.worker == hello_.worker) {
    session.profile() = {hello_.worker, hello_.name(), self_link().name, "self: taken, since it is this worker",
                         hello_.features};
    session.open(link(self_link()).open({}), {});
  }
  return session;
}

Session* Connector::find(std::uint64_t worker) const {
  const auto found = by_worker_.find(worker);
  return found != by_worker_.end() ? found->second : nullptr;
}

void Connector::dial(Session& session) {
  Entry& entry = entries_.at(&session);
  entry.dialler = std::make_shared<Dialler>(*this, session, entry.contact);
  ++diallers_;
}

void Connector::forget_places(Session& session) {
  for (const std::string& place : std::exchange(entries_.at(&session).places, {}))
    erase_if_its(by_place_, place, session);
}

void Connector::forget(Session& session) {
  forget_places(session);
  const auto entry = entries_.extract(&session);
  if (entry.mapped().dialler) --diallers_;
  if (entry.mapped().holds_descriptor) --descriptors_held_;
  if (entry.mapped().open) {
    open_.erase(session.profile().worker);
    accept_queue_.remove_load(1);
  }
  erase_if_its(by_worker_, session.profile().worker, session);
}

void Connector::stop_accepting() {
  accept_queue_.remove_load(accept_queue_.take_all().size() + acceptors_.size());
  acceptors_.clear();
}

bool Connector::identify(Session& session, const Hello& theirs) {
  Session* const known = theirs.worker == hello_.worker ? &connect(contact_) : live(by_worker_, theirs.worker);
  if (known != nullptr && session.profile().worker == 0) {
    for (const std::string& place : entries_.at(&session).places) add_place(*known, place);
    known->absorb(session);
    return false;
  }
  if (known == nullptr) by_worker_[theirs.worker] = &session;
  session.profile().worker = theirs.worker;
  session.profile().name = theirs.name();
  return true;
}

bool Connector::may_answer(std::uint64_t worker) const {
  if (!may_propose(worker)) return false;
  const auto found = by_worker_.find(worker);
  const Dialler* const ours = found == by_worker_.end() ? nullptr : entries_.at(found->second).dialler.get();
  return ours == nullptr || !ours->has_proposed() || worker < hello_.worker;
}

void Connector::check_budget(const LinkType& link, const Hello& theirs) const {
  std::uint64_t limit = settings_.number("connection_limit");
  if (rlimit files{}; settings_.text("connection_limit") == "auto" && getrlimit(RLIMIT_NOFILE, &files) == 0) {
    limit = files.rlim_cur / 2;
  }
  const auto in_common = [&](const LinkType* other) {
    return other->datagram && std::ranges::find(theirs.links, other->name) != theirs.links.end();
  };
  if (link.datagram || descriptors_held_ + answered_.size() < limit || std::ranges::none_of(allowed_links_, in_common))
    return;
  fail(Errc::unsupported, "{} peers hold a descriptor each already (WEFT_CONNECTION_LIMIT)", limit);
}

// On a datagram link, the ping draws a reset or times out, and either clears the way.
void Connector::ping_if_connected(std::uint64_t worker) {
  Session* const session = open_.contains(worker) ? live(by_worker_, worker) : nullptr;
  if (session != nullptr && !entries_.at(session).holds_descriptor) session->keepalive().ping();
}

void Connector::set_answered(std::uint64_t worker, bool answered) {
  if (answered) {
    answered_.insert(worker);
  } else {
    answered_.erase(worker);
  }
}

// A session that this end has made for the dialler already, by its address or by its host and port, or a new one.
Session& Connector::session_for(const Handshake& handshake) {
  const std::uint64_t worker = handshake.theirs()->worker;
  if (open_.contains(worker)) fail(Errc::peer_failed, "it has a connection already");
  if (const auto found = by_worker_.find(worker); found != by_worker_.end()) return *found->second;
  for (const std::string& place : places_of(handshake)) {
    Session* const session = live(by_place_, place);
    if (session != nullptr && session->profile().worker == 0) return *(by_worker_[worker] = session);
  }
  return add({.worker = worker}, {});
}

void Connector::open(Session& session, Handshake& handshake, const LinkType& link, std::unique_ptr<Channel> channel,
                     std::string history) {
  const Hello& theirs = *handshake.theirs();
  history.shrink_to_fit();  // it is kept for the life of the session
  session.profile() = {theirs.worker, theirs.name(), link.name, std::move(history), theirs.features & hello_.features};
  for (std::string& place : places_of(handshake)) add_place(session, std::move(place));
  Entry& entry = entries_.at(&session);
  if (std::exchange(entry.dialler, nullptr)) --diallers_;
  entry.open = true;
  entry.holds_descriptor = !link.datagram;
  if (entry.holds_descriptor) ++descriptors_held_;
  open_.insert(theirs.worker);
  accept_queue_.add_load();
  try {
    session.open(std::move(channel), handshake.release());
  } catch (const Error& error) {
    session.end(Errc::out_of_resources, cause(error));
  }
}

std::size_t Connector::accept_proved() {
  std::vector<ProvedDialler> diallers = accept_queue_.take_all();
  for (ProvedDialler& dialler : diallers) {
    if (acceptors_.size() >= settings_.number("handshake_limit")) {
      refuse(*acceptors_.front(), "too many at once (WEFT_HANDSHAKE_LIMIT)");
    }
    try {
      acceptors_.push_back(std::make_shared<Acceptor>(*this, std::move(dialler)));
    } catch (const Error& error) {
      accept_queue_.remove_load(1);
      ++drops_;
      resources_.log.info("refused a connection: {}", cause(error));
    }
  }
  return diallers.size();
}

void Connector::dismiss(Acceptor& acceptor) {
  accept_queue_.remove_load(acceptors_.remove_if([gone = &acceptor](const auto& each) { return each.get() == gone; }));
}

void Connector::refuse(Acceptor& acceptor, std::string_view why) {
  ++drops_;
  resources_.log.info("refused a connection from {}: {}", acceptor.origin(), why);
  dismiss(acceptor);
}

}  // namespace weft
