// Implements Connector.
#include "connect/connector.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "connect/acceptor.hpp"
#include "connect/dialler.hpp"
#include "connect/headroom.hpp"

namespace weft {
namespace {

// With fewer, a peer that kept one would leave too few for the next handshake.
constexpr std::size_t descriptors_to_keep = 4;
// What stands in a caller's way is asked for a sign of life at its second proposal. It is removed if none has come
// after both this many proposals and this time.
constexpr unsigned ask_at_proposal = 2;
constexpr unsigned remove_at_proposal = 5;
constexpr Duration time_to_show_life = 250ms;
// After a close, queued sessions wake this far apart. The first one's handshake serves whichever is next, and sends the
// others back to sleep, so they dial only if it hangs or leads to another worker.
constexpr Duration time_for_one_dial = 200ms;

std::string this_process() {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("pid {} on {}", getpid(), host.data());
}

std::uint64_t connection_limit(const Settings& settings) {
  return settings.text("connection_limit") == "auto" ? descriptor_limit() / 2 : settings.number("connection_limit");
}

// Changes while anything arrives from the peer.
std::uint64_t input_of(const Directory::Entry& entry) {
  const Counters counters = entry.session->counters();
  return entry.session->paths().headway().received + counters.messages_received + counters.accesses_served;
}

}  // namespace

Connector::Connector(const Settings& settings, Resources& resources, PeerTable& peers, LinkSet& links,
                     const SharedPort& port, Features features, const Contact* identity)
    : settings_(settings),
      resources_(resources),
      peers_(peers),
      links_(links),
      allowed_links_(weft::allowed_links(settings)),
      contact_{.worker = identity != nullptr ? identity->worker : random_value<std::uint64_t>() | 1,  // never 0
               .token = identity != nullptr ? identity->token : random_value<Token>(),
               .port = port.number,
               .candidates = port.candidates},
      accept_queue_(resources.reactor.sleep()),
      bonds_(*this, resources, port.own_interfaces) {
  hello_.worker = contact_.worker;
  hello_.process = this_process();
  hello_.encrypt = settings.flag("encrypt");
  for (const LinkType* const link : allowed_links_) hello_.links.emplace_back(link->name);
  hello_.listens_everywhere = port.everywhere;
  hello_.port = port.bound;
  hello_.candidates = port.own;
  hello_.features = features;
  bonds_.announce(hello_);
  peers_.set_connector(this);
}

Connector::~Connector() {
  stop_accepting();
  peers_.set_connector(nullptr);
}

// ---- Sessions

Connector::Entry* Connector::live(const Contact& contact) {
  return contact.worker != 0 ? directory_.live(contact.worker) : directory_.live_at(Directory::place_of(contact));
}

Session* Connector::usable(const Contact& contact) {
  const Entry* const entry = live(contact);
  return entry != nullptr ? entry->session : nullptr;
}

Session* Connector::find(std::uint64_t worker) {
  const Entry* const entry = worker != 0 ? directory_.newest(worker) : nullptr;
  return entry != nullptr ? entry->session : nullptr;
}

Connector::Entry& Connector::add(const Contact& contact, std::shared_ptr<Mailbox> mailbox) {
  Session& session = peers_.add(std::move(mailbox));
  try {
    session.profile().worker = contact.worker;
    session.profile().name = contact.describe();
    Entry& entry = directory_.add(session, contact);
    if (contact.worker != hello_.worker) return entry;
    session.profile() = {hello_.worker, hello_.name(), self_link().name, "self: taken, since it is this worker",
                         hello_.features};
    session.open(link(self_link()).open({}), {});
    if (directory_.find(session) == nullptr) throw std::bad_alloc();  // it has ended for want of memory
    return entry;
  } catch (...) {
    session.end(Errc::out_of_resources, {});
    throw;
  }
}

Session& Connector::connect(const Contact& contact, std::shared_ptr<Mailbox> mailbox, Duration retry_for) {
  Entry* entry = live(contact);
  if (entry == nullptr) {
    entry = &add(contact, std::move(mailbox));
  } else if (contact.worker != 0 && entry->contact && entry->contact->worker == 0) {
    // Another try at its host and port might lead to another worker.
    Contact whole = contact;
    whole.candidates.insert(whole.candidates.begin(), entry->contact->candidates.begin(),
                            entry->contact->candidates.end());
    *entry->contact = std::move(whole);
    if (entry->dialler) entry->dialler->start_over();
  }
  entry->asked_for = true;
  extend_retries(*entry, retry_for);
  return *entry->session;
}

void Connector::extend_retries(Entry& entry, Duration retry_for) noexcept {
  entry.retry_for = std::max(entry.retry_for, retry_for);
  if (entry.dialler) entry.dialler->retry_for(entry.retry_for);
}

void Connector::dial(Session& session) {
  Entry& entry = *directory_.find(session);
  entry.dialler = std::make_shared<Dialler>(*this, session, *entry.contact);
  entry.dialler->retry_for(entry.retry_for);
}

void Connector::stop_dialler(Entry& entry) noexcept {
  if (const std::shared_ptr<Dialler> dialler = std::exchange(entry.dialler, nullptr)) dialler->stop();
}

void Connector::wake_diallers(std::uint64_t worker, Duration apart) noexcept {
  Duration within{};
  for (const Entry& each : directory_.sessions_with(worker)) {
    if (!each.dialler) continue;
    each.dialler->look_again(within);
    within += apart;
  }
}

void Connector::forget_places(Session& session) noexcept {
  if (Entry* const entry = directory_.find(session)) directory_.remove_places(*entry);
}

void Connector::forget(Session& session) noexcept {
  Entry* const entry = directory_.find(session);
  if (entry == nullptr) return;
  stop_dialler(*entry);
  if (entry->link != nullptr) {
    bonds_.forget(entry->worker);
    if (!entry->link->datagram) --descriptors_held_;
    accept_queue_.remove_peer();
    wake_diallers(entry->worker, time_for_one_dial);
  } else if (entry->worker != 0) {
    wake_diallers(entry->worker);
  }
  directory_.remove(*entry);
}

// ---- Which session belongs to which peer

bool Connector::waits_its_turn(Session& session) {
  return directory_.open(directory_.find(session)->worker) != nullptr;
}

bool Connector::waits_for_a_close(Session& session) {
  const Entry* const holder = directory_.open(directory_.find(session)->worker);
  return holder != nullptr && !holder->live();
}

bool Connector::follows_another(Session& session, const Hello& theirs) {
  const Entry& entry = *directory_.find(session);
  return std::ranges::any_of(directory_.sessions_with(0), [&](const Entry& other) {
    if (other.live() || other.number >= entry.number || !other.dialler) return false;
    const bool same_place = entry.contact->worker == 0 && other.contact->host == entry.contact->host &&
                            other.contact->port == entry.contact->port;
    return same_place || other.dialler->may_be_dialling(theirs, entry.contact->candidates);
  });
}

void Connector::identify(Session& session, const Hello& theirs) { identify(*directory_.find(session), theirs); }

void Connector::identify(Entry& entry, const Hello& theirs) {
  Entry* known = nullptr;
  if (entry.worker != theirs.worker) {
    // Its address leads to another worker now. Those that were queued with it must find that out before a later session
    // opens, or they would merge with it.
    if (entry.worker != 0) wake_diallers(entry.worker);
    const bool itself = theirs.worker == hello_.worker;
    known = itself ? directory_.find(connect(contact_)) : directory_.live(theirs.worker);
    // To merge with one that is closing closes the other too, which a later session must be spared if it can be.
    if (known != nullptr && !itself && !entry.live() && entry.number < known->number && known->link == nullptr) {
      known = nullptr;
    }
  }
  if (known == nullptr) {
    entry.session->profile().name = theirs.name();
    directory_.set_worker(entry, theirs.worker);
    entry.session->profile().worker = theirs.worker;
    return;
  }
  for (const std::string& place : entry.places) directory_.add_place(*known, place);
  known->asked_for = true;
  extend_retries(*known, entry.retry_for);
  known->session->absorb(*entry.session);
}

bool Connector::recognize(const Hello& theirs, const std::vector<std::string>& places, bool certain) {
  std::vector<Session*> candidates;
  for (const Entry& each : directory_.sessions_with(0)) {
    if (std::ranges::find_first_of(each.places, places) != each.places.end()) candidates.push_back(each.session);
  }
  for (Session* const session : candidates) {
    Entry* const entry = directory_.find(*session);
    if (entry == nullptr) continue;
    if (certain) {
      identify(*entry, theirs);
    } else {
      session->paths().connect();
    }
  }
  // One that is live can still be merged later, so it is waited for only if there is a reason to think that it will be.
  return std::ranges::none_of(directory_.sessions_with(0), [&](const Entry& each) {
    const bool matters = !each.live() || std::ranges::find(candidates, each.session) != candidates.end();
    return matters && each.dialler && each.dialler->may_be_dialling(theirs);
  });
}

// ---- Which proposal goes ahead

Dialler* Connector::proposer(std::uint64_t worker) {
  for (const Entry& each : directory_.sessions_with(worker)) {
    if (each.dialler && each.dialler->has_proposed()) return each.dialler.get();
  }
  return nullptr;
}

bool Connector::may_propose(std::uint64_t worker) {
  if (const auto answer = answered_.find(worker); answer != answered_.end() && answer->second->holds_up_own_dial()) {
    refuse(*answer->second, "it did not confirm, though it answers a dial from this end");
  }
  return directory_.open(worker) == nullptr && !answered_.contains(worker) && proposer(worker) == nullptr;
}

// No worker proposes while it has a connection, or has answered or made another proposal. One proposal may have crossed
// what is in the way here. Those that follow `busy` cannot have, so their sender has dropped it or never heard of it.
bool Connector::clear_the_way(Caller& caller) {
  const std::uint64_t worker = caller.applicant.worker;
  if (const Entry* const entry = directory_.open(worker)) {
    if (entry->link->path == Path::local) return false;  // nothing can keep the end of such a channel from showing
    Session& session = *entry->session;
    if (!shows_no_life(caller, &session, input_of(*entry))) {
      // This draws a reset if the old path works, and a pong if the caller only pretends to be that worker.
      if (caller.obstacle.proposals == ask_at_proposal) session.keepalive().ping();
      return false;
    }
    session.on_closed("it has dropped this connection, and dialled again");
  }
  if (const auto answer = answered_.find(worker); answer != answered_.end()) {
    if (!shows_no_life(caller, answer->second, answer->second->messages())) return false;
    refuse(*answer->second, "it has dialled again");
  }
  if (Dialler* const ours = proposer(worker); ours != nullptr && hello_.worker < worker) {
    if (!shows_no_life(caller, ours, ours->proposals())) return false;
    ours->start_over();
  }
  caller.obstacle = {};
  return true;
}

// Proposals are counted as well as time, so that input which came while this process was stopped is read first.
bool Connector::shows_no_life(Caller& caller, const void* obstacle, std::uint64_t activity) const {
  Caller::Obstacle& seen = caller.obstacle;
  if (seen.which != obstacle || seen.activity != activity) seen = {.which = obstacle, .activity = activity};
  if (++seen.proposals == ask_at_proposal) seen.asked_at = Clock::now();
  const Duration limit = std::min(time_to_show_life, resources_.peer_timeout / 4);
  return seen.proposals >= remove_at_proposal && Clock::now() - seen.asked_at >= limit;
}

std::size_t Connector::descriptors_left() const {
  const std::uint64_t limit = connection_limit(settings_);
  return limit - std::min(limit, descriptors_held_);
}

std::string Connector::over_limit(const LinkType& link, const Hello& theirs) const {
  const auto in_common = [&](const LinkType* other) {
    return other->datagram && std::ranges::find(theirs.links, other->name) != theirs.links.end();
  };
  if (link.datagram || std::ranges::none_of(allowed_links_, in_common)) return {};
  const bool automatic = settings_.text("connection_limit") == "auto";
  if (descriptors_left() == 0) {
    return fmt::format("{} peers hold a descriptor each already (WEFT_CONNECTION_LIMIT)", connection_limit(settings_));
  }
  return !automatic || has_spare_descriptors(descriptors_to_keep) ? "" : errno_text(EMFILE);
}

bool Connector::others_hold_sockets(const Dialler& dialler) const {
  return std::ranges::any_of(trying_, [&](const Hook<>& each) {
    return &each != &dialler && static_cast<const Dialler&>(each).has_sockets();
  });
}

// ---- Opening

void Connector::open(NewConnection connection) {
  const std::uint64_t worker = connection.theirs.worker;
  if (directory_.open(worker) != nullptr) fail(Errc::peer_failed, "it has a connection already");
  Entry* const waiting = directory_.next_in_turn(worker);
  Entry& entry = waiting != nullptr ? *waiting : add({.worker = worker}, {});
  Session& session = *entry.session;
  callers_.forget(worker);
  bonds_.take_promise(worker);
  try {
    start_session(entry, std::move(connection));
  } catch (const std::exception& error) {
    session.end(Errc::out_of_resources, try_format("{}", error.what()));
  }
}

// The dialler takes a session for open once it has sent its confirmation. If that was lost, this opens it here.
void Connector::join(NewConnection connection) {
  const std::uint64_t worker = connection.theirs.worker;
  const Tls::Key* const key = bonds_.key_for(worker);
  if (key == nullptr || *key != connection.bonding.value().key) fail(Errc::peer_failed, "its session has ended");
  if (Pathfinder* const pathfinder = bonds_.find(worker)) return pathfinder->add(std::move(connection.rail));
  NewConnection first = bonds_.take_promise(worker).value();
  first.rail = std::move(connection.rail);
  if (const auto answer = answered_.find(worker); answer != answered_.end()) dismiss(*answer->second);
  open(std::move(first));
}

void Connector::start_session(Entry& entry, NewConnection connection) {
  const Hello& theirs = connection.theirs;
  if ((hello_.features & ~theirs.features & feature_failover) != 0 && connection.link->path != Path::local) {
    connection.history += "\nfailover: not used, since only this end asks for it (WEFT_FAILOVER)";
    resources_.log.info("{}: no failover, since only this end asks for it (WEFT_FAILOVER)", theirs.name());
  }
  if (!connection.rdma_failure.empty() && !connection.link->rdma && connection.link->path != Path::local &&
      !std::exchange(warned_of_rdma_, true)) {
    resources_.log.warn("{} is reached over {}, though this host has an RDMA device: {} (WEFT_LINKS=^rc accepts that)",
                        theirs.name(), connection.link->name, connection.rdma_failure);
  }
  connection.history.shrink_to_fit();  // it is kept for the life of the session
  Profile& profile = entry.session->profile();
  profile.name = theirs.name();
  profile.link = connection.link->name;
  profile.history = std::move(connection.history);
  profile.features = theirs.features & hello_.features;
  profile.remote = connection.remote;
  // Whoever was known at an address that it claims may have been restarted as this one, without a word.
  for (const SocketAddress& claimed : theirs.candidates) {
    const std::string place = claimed.str();
    const Entry* const holder = directory_.live_at(place);
    if (holder != nullptr && holder->link != nullptr) directory_.doubt_place(place);
  }
  for (const std::string& place : connection.places) directory_.add_place(entry, place);

  stop_dialler(entry);
  entry.contact.reset();
  entry.link = connection.link;
  if (!entry.link->datagram) ++descriptors_held_;
  accept_queue_.add_peer();
  wake_diallers(entry.worker);
  ControlSocket control;
  std::unique_ptr<Channel> channel;
  if (connection.bonding) {
    channel = bonds_.make(*entry.session, connection);
  } else {
    channel = std::move(connection.rail.channel);
    control = std::move(connection.rail.control);
  }
  entry.session->open(std::move(channel), std::move(control));
}

// ---- Acceptors

std::size_t Connector::accept_proved() noexcept {
  std::list<ProvedDialler> diallers = accept_queue_.take_all();
  for (ProvedDialler& dialler : diallers) {
    try {
      acceptors_.push_back(std::make_shared<Acceptor>(*this, std::move(dialler)));
    } catch (const std::exception& error) {
      accept_queue_.end_handshakes(1);
      ++drops_;
      resources_.log.info("refused a connection: {}", error.what());
    }
  }
  return diallers.size();
}

void Connector::stop_accepting() noexcept {
  accept_queue_.end_handshakes(accept_queue_.take_all().size() + acceptors_.size());
  acceptors_.clear();
  bonds_.on_stopped_listening();
}

Caller::Verdict Connector::screen(const std::shared_ptr<Caller>& caller) {
  if (!callers_.screening() ||
      std::ranges::any_of(directory_.sessions_with(caller->applicant.worker), &Entry::asked_for)) {
    return Caller::Verdict::admitted;
  }
  callers_.apply(caller);
  return caller->verdict;
}

void Connector::decide(std::uint64_t ticket, std::optional<std::string> refusal) noexcept {
  const bool refused = refusal.has_value();
  if (callers_.decide(ticket, std::move(refusal)) && refused) ++drops_;
}

void Connector::note_answer(std::uint64_t worker, Acceptor& acceptor, const LinkType& link) {
  answered_.emplace(worker, &acceptor);
  if (!link.datagram) ++descriptors_held_;
}

void Connector::forget_answer(std::uint64_t worker, const LinkType& link) noexcept {
  answered_.erase(worker);
  if (!link.datagram) --descriptors_held_;
}

void Connector::dismiss(Acceptor& acceptor) noexcept {
  accept_queue_.end_handshakes(
      acceptors_.remove_if([gone = &acceptor](const auto& each) { return each.get() == gone; }));
}

void Connector::refuse(Acceptor& acceptor, std::string_view why) noexcept {
  ++drops_;
  resources_.log.info("refused a connection from {}: {}", acceptor.origin(), why);
  dismiss(acceptor);
}

}  // namespace weft
