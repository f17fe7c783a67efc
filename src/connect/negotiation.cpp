// Implements Negotiation.
#include "connect/negotiation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "connect/connector.hpp"
#include "connect/proposal.hpp"

namespace weft {
namespace {

// A probe gets four round trips of the handshake, within these bounds. The listener waits for longer.
constexpr Duration least_probe_time = 2s;
constexpr Duration least_hasty_probe_time = 250ms;  // while other ports are left to try
constexpr Duration most_probe_time = 8s;
constexpr Duration probe_interval = 1ms;
constexpr Duration least_busy_wait = 5ms;
constexpr Duration most_busy_wait = 50ms;

}  // namespace

Negotiation::Negotiation(Connector& connector, Attempts& attempts)
    : connector_(connector),
      attempts_(attempts),
      untried_(connector.allowed_links()),
      probe_limit_(connector.reactor(), [] {}),  // a probe is polled
      busy_wait_(least_busy_wait) {}

std::optional<NewConnection> Negotiation::advance() {
  const Hello& theirs = *attempts_.theirs();
  while (!failed()) {
    if (channel_) {
      std::optional<NewConnection> connection = follow_up();
      if (connection || channel_) return connection;
    } else if (std::ranges::find(theirs.links, link().name) == theirs.links.end()) {
      reject(fmt::format("the listener allows only \"{}\" (WEFT_LINKS)", fmt::join(theirs.links, ",")));
    } else if (connector_.hello().encrypt && !link().confidential) {
      reject("it cannot encrypt (WEFT_ENCRYPT)");
    } else if (const std::shared_ptr<Attempt> ready = attempts_.greeted(link().path)) {
      if (Clock::now() < next_proposal_ || !connector_.may_propose(theirs.worker)) {
        wake_at(Clock::now() < next_proposal_ ? next_proposal_ : after(least_busy_wait));
        break;
      }
      if (within_limit()) propose(ready);
    } else if (attempts_.pursue(link().path)) {
      break;
    } else {
      reject(link().path == Path::local ? "it needs the listener's Unix socket" : "no path led to the listener");
    }
  }
  return std::nullopt;
}

// If not, the link is postponed.
bool Negotiation::within_limit() {
  const std::string excess = last_resort_ ? "" : connector_.over_limit(link(), *attempts_.theirs());
  if (!excess.empty()) postpone(excess);
  return excess.empty();
}

void Negotiation::propose(const std::shared_ptr<Attempt>& attempt) {
  try {
    HandshakeInfo info = attempt->handshake->info(true);
    info.port_try = port_try_;
    channel_ = connector_.link(link()).open(info);
    Offer offer = channel_->offer();
    bonded_ = connector_.bonds().needed(link(), {true, info.local, info.remote}, *attempt->handshake->theirs());
    const Proposal proposal{std::string(link().name), std::move(offer.bytes), last_resort_,
                            socket_ends(info.local, info.remote), bonded_};
    attempt->handshake->send(Handshake::Type::propose, proposal.encode(), offer.fds);
    attempt->expects_reply = true;
    proposed_on_ = attempt;
    proposed_at_ = Clock::now();
    ++proposals_;
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) error_ = Errc::out_of_resources;
    listener_lacks_resources_ = listener_lacks_resources_ || attempt->handshake->hung_up();
    if (link().rdma && error.code() != Errc::unsupported) rdma_failure_ = cause(error);
    if (attempt->handshake->hung_up() || !try_other_ports(cause(error))) reject(cause(error));
  }
}

std::optional<NewConnection> Negotiation::follow_up() {
  const std::shared_ptr<Attempt> attempt = proposed_on_;
  if (!attempt->handshake) {
    reject(attempt->failure);
    // A crowded listener hangs up on those whom it keeps waiting. That is no reason to take a worse link.
    if (!busy_with_.empty()) {
      note_timeout();
      listener_lacks_resources_ = true;
      untried_.clear();
    }
    return std::nullopt;
  }
  bool answered = probing_;
  try {
    if (std::optional<Handshake::Message> reply = std::exchange(attempt->reply, {})) {
      answered = reply->type == Handshake::Type::answer;
      on_reply(std::move(*reply));
    }
    if (!answered) return std::nullopt;
    if (!channel_->probe()) {
      if (!probe_limit_.pending()) {
        fail(Errc::unreachable, "nothing came back over it within {}", duration_text(probe_time_));
      }
      wake_at(after(probe_interval));
      return std::nullopt;
    }
    if (within_limit()) return confirm();  // other dials may have ended since the proposal
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) error_ = Errc::out_of_resources;
    listener_lacks_resources_ = listener_lacks_resources_ || attempt->handshake->hung_up();
    if (link().rdma) rdma_failure_ = fmt::format("{} was tried, and {}", link().name, cause(error));
    if (error.code() != Errc::unreachable || !try_other_ports(cause(error))) reject(cause(error));
  }
  ++headway_;
  try {
    if (answered) attempt->handshake->send(Handshake::Type::withdraw);
  } catch (const Error&) {
    wake_at(Clock::now());  // the next poll will find the socket dead, and say why
  }
  return std::nullopt;
}

void Negotiation::on_reply(Handshake::Message reply) {
  Reader reader(reply.body);
  if (reply.type == Handshake::Type::busy) {
    busy_with_ = reader.rest().empty() ? "it has another connection with this worker" : reader.text();
    drop_proposal();
    next_proposal_ = after(std::exchange(busy_wait_, std::min(2 * busy_wait_, most_busy_wait)));
    return;
  }
  busy_with_.clear();
  ++headway_;
  if (reply.type == Handshake::Type::answer) {
    const ConstSpan offered = reader.blob();
    const Duration round_trip = std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - proposed_at_);
    channel_->accept({{offered.begin(), offered.end()}, std::move(reply.fds)});
    const Duration least = channel_->next_try() ? least_hasty_probe_time : least_probe_time;
    probe_time_ = std::clamp(4 * round_trip, least, most_probe_time);
    probe_limit_.start(probe_time_);
    probing_ = true;
    return;
  }
  const Decline decline = Decline::decode(reply.body);
  if (decline.kind == Decline::Kind::refused) {
    error_ = Errc::access_denied;
    verdicts_ = {decline.reason};
    untried_.clear();
    return drop_proposal();
  }
  const std::string why = "the listener declined: " + decline.reason;
  if (link().rdma && decline.kind != Decline::Kind::over_limit) rdma_failure_ = why;
  const bool may_differ = decline.kind == Decline::Kind::unusable ||
                          (decline.kind == Decline::Kind::no_resources && port_try_.first_answered);
  if (may_differ && try_other_ports(why)) return;
  if (decline.kind == Decline::Kind::no_resources) listener_lacks_resources_ = true;
  if (decline.kind != Decline::Kind::over_limit || last_resort_) return reject(why);
  postpone(why);
  // Its descriptors are scarce, and the links that are left can do without the Unix socket.
  if (!last_resort_) attempts_.release_greeted(Path::local);
}

NewConnection Negotiation::confirm() {
  Handshake& handshake = *proposed_on_->handshake;
  // If this process was stopped, the listener may have given up since it answered.
  if (handshake.next()) fail(Errc::peer_failed, "it spoke out of turn");

  std::vector<std::string> lines = verdicts_;
  lines.push_back(fmt::format("{}: taken{}, after a handshake over {}", link().name,
                              last_resort_ ? " as a last resort" : "", proposed_on_->where));
  for (const LinkType* const later : std::span(untried_).subspan(1)) {
    lines.push_back(fmt::format("{}: not tried, since {} comes first", later->name, link().name));
  }
  const auto& allowed = connector_.allowed_links();
  for (const LinkType& other : link_table()) {
    if (std::ranges::find(allowed, &other) == allowed.end()) {
      lines.push_back(fmt::format("{}: not tried, since the dialler does not allow it (WEFT_LINKS)", other.name));
    }
  }
  constexpr std::size_t most_paths = 24;  // keeps the message within one record
  const std::span paths(attempts_.notes());
  std::ranges::copy(paths.first(std::min(paths.size(), most_paths)), std::back_inserter(lines));
  Writer writer;
  for (const std::string& line : lines) writer.text(line.substr(0, 400));

  NewConnection connection{.theirs = *handshake.theirs(),
                           .link = &link(),
                           .history = fmt::to_string(fmt::join(lines, "\n")),
                           .remote = attempts_.reached()};
  connection.rdma_failure = rdma_failure_;
  if (handshake.path() == Path::local) {
    connection.places = connection.theirs.places_on_its_host();
  } else {
    connection.remote = proposed_on_->address;
  }
  if (connection.remote.family() != AF_UNSPEC) connection.places.push_back(connection.remote.str());
  const HandshakeInfo info = handshake.info(true);
  const SocketEnds ends{true, info.local, info.remote};
  if (bonded_) connection.bonding = {session_key(*info.tls), ends};
  handshake.send(Handshake::Type::confirm, writer.take());
  connection.rail = {0, &link(), ends, std::move(channel_), handshake.release()};
  return connection;
}

void Negotiation::drop_proposal() {
  channel_.reset();
  proposed_on_.reset();
  probing_ = false;
  probe_limit_.start(forever);
}

bool Negotiation::try_other_ports(std::string_view why) {
  const std::optional<PortTry> next = channel_ ? channel_->next_try() : std::nullopt;
  if (!next) return false;
  constexpr std::size_t most_verdicts = 8;  // keeps the confirmation within one record
  if (verdicts_.size() < most_verdicts) {
    verdicts_.push_back(fmt::format("{}: failed on {}: {}", link().name, channel_->port(), why));
  }
  port_try_ = *next;
  drop_proposal();
  return true;
}

void Negotiation::reject(std::string_view why) {
  port_try_ = {};
  verdicts_.push_back(fmt::format("{}: not taken: {}", link().name, why));
  drop_proposal();
  untried_.erase(untried_.begin());
  if (untried_.empty() && !std::exchange(last_resort_, true)) untried_ = std::move(postponed_);
}

void Negotiation::postpone(std::string_view why) {
  postponed_.push_back(&link());
  reject(why);
}

void Negotiation::note_timeout() {
  if (!busy_with_.empty()) verdicts_.push_back("the listener stayed busy: " + busy_with_);
}

}  // namespace weft
