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

template <class Key>
Session* live(const std::unordered_map<Key, Session*>& map, const Key& key) {
  const auto found = map.find(key);
  return found != map.end() && found->second->error() == no_error ? found->second : nullptr;
}

template <class Key>
void erase_if_its(std::unordered_map<Key, Session*>& map, const Key& key, const Session& session) {
  if (const auto found = map.find(key); found != map.end() && found->second == &session) map.erase(found);
}

}  // namespace

Connector::Connector(Engine& engine) : engine_(engine), links_(allowed_links(engine.settings)) {
  Contact& contact = engine.contact_;
  contact.worker = random_value<std::uint64_t>() | 1;  // never 0
  contact.token = random_value<Token>();
  listener_.emplace(LinkContext{engine.settings, engine.log, engine.reactor, engine.drops_}, contact,
                    [this](Fd socket, Path path) { admit(std::move(socket), path); });
  hello_.worker = contact.worker;
  hello_.process = this_process();
  hello_.encrypt = engine.settings.flag("encrypt");
  for (const LinkType* const link : links_) hello_.links.emplace_back(link->name);
  hello_.listens_everywhere = listener_->listens_everywhere();
  hello_.port = contact.port;
  hello_.candidates = contact.candidates;
}

Connector::~Connector() { stop_listening(); }

Session& Connector::add(const Contact& contact) {
  Session& session = engine_.add_session();
  session.profile.worker = contact.worker;
  session.profile.name = contact.describe();
  entries_[&session].contact = contact;
  if (contact.worker != 0) by_worker_[contact.worker] = &session;
  return session;
}

void Connector::add_place(Session& session, std::string place) {
  by_place_[place] = &session;
  entries_.at(&session).places.push_back(std::move(place));
}

Session& Connector::connect(const Contact& contact) {
  if (contact.worker == 0) {
    std::string place = contact.candidates.empty() ? contact.describe() : contact.candidates[0].str();
    if (Session* const known = live(by_place_, place)) return *known;
    Session& session = add(contact);
    add_place(session, std::move(place));
    return session;
  }
  if (Session* const known = live(by_worker_, contact.worker)) return *known;
  Session& session = add(contact);
  if (contact.worker == hello_.worker) {
    session.profile = {hello_.worker, hello_.name(), self_link().name, "self: taken, since it is this worker"};
    session.open(engine_.link(self_link()).open({}), {});
  }
  return session;
}

Session* Connector::find(std::uint64_t worker) const {
  const auto found = by_worker_.find(worker);
  return found != by_worker_.end() ? found->second : nullptr;
}

void Connector::dial(Session& session) {
  Entry& entry = entries_.at(&session);
  entry.dial = std::make_shared<Dialler>(*this, session, entry.contact);
  ++dials_;
}

void Connector::forget(Session& session) {
  const auto entry = entries_.extract(&session);
  if (entry.mapped().dial) --dials_;
  if (entry.mapped().holds_descriptor) --descriptors_held_;
  if (entry.mapped().open) open_.erase(session.profile.worker);
  erase_if_its(by_worker_, session.profile.worker, session);
  for (const std::string& place : entry.mapped().places) erase_if_its(by_place_, place, session);
}

void Connector::stop_listening() {
  listener_.reset();
  acceptors_.clear();
}

Tls::Key Connector::key_for(const Token& token) const {
  return Tls::derive_key(token, engine_.settings.text("secret"));
}

bool Connector::identify(Session& session, const Hello& theirs) {
  Session* const known = theirs.worker == hello_.worker ? &connect(engine_.contact_) : live(by_worker_, theirs.worker);
  if (known != nullptr && session.profile.worker == 0) {
    for (const std::string& place : entries_.at(&session).places) add_place(*known, place);
    engine_.merge(session, *known);
    return false;
  }
  if (known == nullptr) by_worker_[theirs.worker] = &session;
  session.profile.worker = theirs.worker;
  session.profile.name = theirs.name();
  return true;
}

bool Connector::may_answer(std::uint64_t worker) const {
  if (!may_propose(worker)) return false;
  const auto found = by_worker_.find(worker);
  const Dialler* const ours = found == by_worker_.end() ? nullptr : entries_.at(found->second).dial.get();
  return ours == nullptr || !ours->has_proposed() || worker < hello_.worker;
}

void Connector::check_budget(const LinkType& link, const Hello& theirs) const {
  std::uint64_t limit = engine_.settings.number("connection_limit");
  if (rlimit files{}; engine_.settings.text("connection_limit") == "auto" && getrlimit(RLIMIT_NOFILE, &files) == 0) {
    limit = files.rlim_cur / 2;
  }
  const auto in_common = [&](const LinkType* other) {
    return other->datagram && std::ranges::find(theirs.links, other->name) != theirs.links.end();
  };
  if (link.datagram || descriptors_held_ + answered_.size() < limit || std::ranges::none_of(links_, in_common)) return;
  fail(Errc::unsupported, "{} peers hold a descriptor each already (WEFT_CONNECTION_LIMIT)", limit);
}

// On a datagram link, the ping draws a reset or times out, and either clears the way.
void Connector::doubt_connection(std::uint64_t worker) {
  Session* const session = open_.contains(worker) ? live(by_worker_, worker) : nullptr;
  if (session != nullptr && !entries_.at(session).holds_descriptor) session->ping();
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
    if (session != nullptr && session->profile.worker == 0) return *(by_worker_[worker] = session);
  }
  return add({.worker = worker});
}

void Connector::open(Session& session, Handshake& handshake, const LinkType& link, std::unique_ptr<Channel> channel,
                     std::string history) {
  const Hello& theirs = *handshake.theirs();
  session.profile = {theirs.worker, theirs.name(), link.name, std::move(history)};
  for (std::string& place : places_of(handshake)) add_place(session, std::move(place));
  Entry& entry = entries_.at(&session);
  if (std::exchange(entry.dial, nullptr)) --dials_;
  entry.open = true;
  entry.holds_descriptor = !link.datagram;
  if (entry.holds_descriptor) ++descriptors_held_;
  open_.insert(theirs.worker);
  try {
    session.open(std::move(channel), handshake.release());
  } catch (const Error& error) {
    session.end(Errc::out_of_resources, cause(error));
  }
}

void Connector::admit(Fd socket, Path path) {
  if (acceptors_.size() >= engine_.settings.number("handshake_limit")) {
    // A stranger makes way before a worker that has proved itself.
    const auto stranger = std::ranges::find_if(acceptors_, [](const auto& each) { return !each->proved(); });
    refuse(**(stranger != acceptors_.end() ? stranger : acceptors_.begin()), "too many at once (WEFT_HANDSHAKE_LIMIT)");
  }
  try {
    acceptors_.push_back(std::make_shared<Acceptor>(*this, std::move(socket), path, listener_->admits_by_port()));
  } catch (const Error& error) {
    ++engine_.drops_;
    engine_.log.info("refused a connection: {}", cause(error));
  }
}

void Connector::dismiss(Acceptor& acceptor) {
  acceptors_.remove_if([gone = &acceptor](const auto& each) { return each.get() == gone; });
}

void Connector::refuse(Acceptor& acceptor, std::string_view why) {
  ++engine_.drops_;
  engine_.log.info("refused a connection from {}: {}", acceptor.origin(), why);
  dismiss(acceptor);
}

}  // namespace weft
