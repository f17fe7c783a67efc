// Implements Acceptor.
#include "connect/acceptor.hpp"

#include <algorithm>

#include "connect/connector.hpp"

namespace weft {
namespace {

constexpr Duration silence_tick = 500ms;
// A worker that has proved itself gets `peer_timeout` for each step in choosing a link, but at least this long.
constexpr Duration least_time_to_choose = 10s;
// It gets only this long if it is in the way of others. A link that leaves the handshake's socket has to be probed.
constexpr Duration time_to_speak_again = 2s;
constexpr Duration time_to_probe = 9s;
// However much it says, it may be in the way of others for only so long in all; less if it waits to be screened.
constexpr Duration most_time_in_the_way = 60s;
constexpr Duration applicant_time_in_the_way = 2s;

// A dialler reports sends as sent once it has confirmed, and TCP may have to repeat that confirmation.
Duration time_to_confirm(Duration peer_timeout) {
  return peer_timeout == forever ? time_to_probe : std::max(time_to_probe, peer_timeout / 2);
}

}  // namespace

Acceptor::Acceptor(Connector& connector, ProvedDialler dialler)
    : connector_(connector),
      origin_(std::move(dialler.origin)),
      handshake_(std::move(dialler.handshake)),
      joins_(dialler.joins),
      time_to_choose_(std::max(connector.settings().duration("peer_timeout"), least_time_to_choose)),
      time_to_confirm_(time_to_confirm(connector.settings().duration("peer_timeout"))),
      tick_(connector.reactor(), [this] { tick(); }) {
  handshake_->set_hello(connector.hello());
  handshake_->watch(connector.reactor(), [this](std::uint32_t) { advance(); });
  tick_.set(after(silence_tick));
}

Acceptor::~Acceptor() {
  drop_channel();
  if (caller_) caller_->last_seen = Clock::now();
}

bool Acceptor::stalled() const {
  if (link_ != nullptr && handshake_->path() == Path::network) return silence_ > time_to_confirm_;
  const bool probing = link_ != nullptr && (link_->datagram || link_->path == Path::any);
  return silence_ > (probing ? time_to_probe : time_to_speak_again);
}

// The first tick may come at once, and does not count.
bool Acceptor::holds_up_own_dial() const {
  return stalled() || silence_ - silence_tick >= connector_.settings().duration("peer_timeout") / 2;
}

void Acceptor::tick() noexcept {
  silence_ += silence_tick;
  age_ += silence_tick;
  if (silence_ > time_to_choose_) return connector_.refuse(*this, "it did not finish the handshake in time");
  if (stalled() && connector_.accept_queue().crowded()) {
    return connector_.refuse(*this, "it was silent while others waited (WEFT_HANDSHAKE_LIMIT, or too few descriptors)");
  }
  tick_.set(after(silence_tick));
}

void Acceptor::advance() noexcept {
  const auto keep = shared_from_this();
  try {
    std::optional<Handshake::Message> message = handshake_->next();
    if (const std::optional<Hello>& theirs = handshake_->theirs(); theirs && !caller_) {
      caller_ = joins_ ? std::make_shared<Caller>()
                       : connector_.callers().join(theirs->worker, theirs->process, handshake_->info(false).remote);
      silence_ = {};
    }
    if (message) handle(std::move(*message));
  } catch (const std::exception& error) {
    // A dialler hangs up on the sockets that it turned out not to need.
    if (handshake_->theirs() && handshake_->hung_up()) return connector_.dismiss(*this);
    connector_.refuse(*this, error.what());
  }
}

void Acceptor::handle(Handshake::Message message) {
  silence_ = {};
  ++messages_;
  if (message.type == Handshake::Type::confirm && channel_) return open(message.body);
  // It has not confirmed, so it loses nothing by a hang-up, and dials again.
  if (outstays()) {
    fail(Errc::out_of_resources,
         "it had not finished while others waited (WEFT_HANDSHAKE_LIMIT, or too few descriptors)");
  }
  if (message.type == Handshake::Type::propose) return consider(std::move(message));
  if (message.type != Handshake::Type::withdraw) fail(Errc::peer_failed, "it spoke out of turn");
  if (link_ != nullptr && link_->datagram) caller_->datagram_failed = true;
  if (link_ != nullptr && link_->rdma) caller_->rdma_failure = fmt::format("the dialler gave up on {}", link_->name);
  caller_->declined = true;
  drop_channel();
}

bool Acceptor::outstays() const {
  const bool undecided = caller_->verdict == Caller::Verdict::pending;
  const Duration limit = undecided ? applicant_time_in_the_way : std::min(time_to_choose_, most_time_in_the_way);
  return age_ > limit && connector_.accept_queue().crowded();
}

void Acceptor::consider(Handshake::Message message) {
  drop_channel();
  Proposal proposal = Proposal::decode(message.body);
  if (joins_ ? may_join(proposal) : may_go_on(proposal)) answer(std::move(proposal), std::move(message.fds));
}

// If not, it has told the dialler why. It gets one try, so the comparison need not hide its time.
bool Acceptor::may_join(const Proposal& proposal) {
  if (!proposal.join || messages_ != 1) fail(Errc::access_denied, "it may only join a session, and ask once");
  const Tls::Key* const key = connector_.bonds().key_for(handshake_->theirs()->worker);
  if (key == nullptr || proposal.join->proof != join_proof(*key, *handshake_->info(false).tls, true)) {
    decline(Decline::Kind::no_session, "it has no such session");
    return false;
  }
  session_key_ = *key;
  rail_ = proposal.join->rail;
  return true;
}

// If not, it has told the dialler why.
bool Acceptor::may_go_on(const Proposal& proposal) {
  const Hello& theirs = *handshake_->theirs();
  if (theirs.worker == connector_.hello().worker) fail(Errc::peer_failed, "it has this worker's id");
  const auto busy = [this](std::string_view why) {
    handshake_->send(Handshake::Type::busy, Writer().text(why).take());
    return false;
  };

  // Only the Unix socket shows that it is on this host: a sidecar or a tunnel dials from loopback too. And its source
  // address is its own only if both ends see the same socket.
  const HandshakeInfo info = handshake_->info(false);
  const SocketAddress source = info.remote.with_port(theirs.port);
  std::vector<std::string> places;
  if (handshake_->path() == Path::local || source.loopback()) {
    places = theirs.places_on_its_host();
  } else if (std::ranges::find(theirs.candidates, source) != theirs.candidates.end()) {
    places.push_back(source.str());
  }
  const bool certain = handshake_->path() == Path::local ||
                       (!proposal.ends.empty() && proposal.ends == socket_ends(info.remote, info.local));
  if (!connector_.recognize(theirs, places, certain))
    return busy("it is finding out whether it has dialled this worker");
  places_ = certain ? std::move(places) : std::vector<std::string>();

  if (handshake_->path() == Path::network) caller_->applicant.remote = info.remote;
  switch (connector_.screen(caller_)) {
    case Caller::Verdict::pending: return busy("its program has yet to admit or refuse this worker");
    case Caller::Verdict::refused:
      // The first release does not know that a refusal is final, and proposes each of its links.
      if (++refusals_ > link_table().size()) fail(Errc::access_denied, "it goes on proposing, though it was refused");
      decline(Decline::Kind::refused, "it refused this worker: " + caller_->refusal);
      return false;
    default: return connector_.clear_the_way(*caller_) || busy("it has another connection with this worker");
  }
}

void Acceptor::answer(Proposal proposal, std::vector<Fd> fds) {
  const LinkType* link = nullptr;
  std::unique_ptr<Channel> channel;
  Offer ours;
  bool lacks_device = false;
  const Hello& peer = *handshake_->theirs();
  HandshakeInfo info = handshake_->info(false);
  try {
    const auto found = std::ranges::find(connector_.allowed_links(), proposal.link, &LinkType::name);
    if (found == connector_.allowed_links().end()) fail(Errc::unsupported, "not among its links (WEFT_LINKS)");
    link = *found;
    if ((link->path != Path::any && link->path != handshake_->path()) ||
        (connector_.hello().encrypt && !link->confidential)) {
      fail(Errc::unsupported, "it cannot be used after such a handshake");
    }
    if ((proposal.bonded || joins_) && (link->path == Path::local || !Bonds::possible(connector_.hello(), peer))) {
      fail(Errc::unsupported, "it has neither rails nor failover there");
    }
    // The first release names no last resort, but gets the link when it dials again.
    if (!joins_ && !proposal.last_resort && !caller_->datagram_failed) {
      std::string excess = connector_.over_limit(*link, peer);
      if (!excess.empty()) return decline(Decline::Kind::over_limit, std::move(excess));
    }
    const std::vector<std::string> in_use =
        joins_ ? connector_.bonds().admit(peer.worker, *link) : std::vector<std::string>();
    info.ports_in_use = in_use;
    lacks_device = link->rdma;
    Link& made = connector_.link(*link);
    lacks_device = false;
    channel = made.open(info);
    Offer theirs{std::move(proposal.offer), std::move(fds)};
    channel->preview(theirs);
    ours = channel->offer();
    channel->accept(std::move(theirs));
  } catch (const Error& error) {
    if (link != nullptr && link->rdma && error.code() != Errc::unsupported) caller_->rdma_failure = cause(error);
    if (error.code() == Errc::out_of_resources) return decline(Decline::Kind::no_resources, cause(error));
    return decline(lacks_device ? Decline::Kind::no_device : Decline::Kind::unusable, cause(error));
  }
  Writer body;
  body.blob(ours.bytes);
  if (joins_) {
    body.put(join_proof(session_key_.value(), *info.tls, false));
  } else {
    session_key_ = proposal.bonded ? std::optional(session_key(*info.tls)) : std::nullopt;
    connector_.note_answer(peer.worker, *this, *link);
  }
  channel_ = std::move(channel);
  link_ = link;
  if (proposal.bonded && !joins_) connector_.bonds().promise(describe(*link));
  handshake_->send(Handshake::Type::answer, body.take(), ours.fds);
}

void Acceptor::decline(Decline::Kind kind, std::string reason) {
  caller_->declined = true;
  handshake_->send(Handshake::Type::decline, Decline{std::move(reason), kind}.encode());
}

// All but the channel and its socket.
NewConnection Acceptor::describe(const LinkType& link) const {
  const HandshakeInfo info = handshake_->info(false);
  NewConnection connection{.theirs = *handshake_->theirs(),
                           .link = &link,
                           .rail = {rail_, &link, {false, info.local, info.remote}},
                           .history = fmt::format("it dialled from {}", origin_),
                           .remote = handshake_->path() == Path::local ? caller_->applicant.remote : info.remote,
                           .places = places_};
  if (session_key_) connection.bonding = {*session_key_, connection.rail.ends};
  return connection;
}

void Acceptor::open(ConstSpan confirmation) {
  NewConnection connection = describe(*link_);
  connection.rdma_failure = caller_->rdma_failure;
  connection.history += ", and reports:";
  for (Reader reader(confirmation); !reader.rest().empty();) connection.history += "\n" + reader.text();
  connection.rail.channel = std::move(channel_);
  connection.rail.control = handshake_->release();
  joins_ ? connector_.join(std::move(connection)) : connector_.open(std::move(connection));
  connector_.dismiss(*this);
}

void Acceptor::drop_channel() noexcept {
  if (const LinkType* const link = std::exchange(link_, nullptr); link != nullptr && !joins_) {
    connector_.forget_answer(handshake_->theirs()->worker, *link);
  }
  channel_.reset();
}

}  // namespace weft
