// Implements Attempts.
#include "connect/attempts.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/thread.hpp"

namespace weft {
namespace {

// The next candidate is dialled when the last has failed, or has not answered for this long.
constexpr Duration stagger = 50ms;
// A socket that the listener has accepted is kept for this long while another waits to be.
constexpr Duration hold_time = 50ms;
// The kernel repeats a SYN ever more rarely, so a fresh socket is the first to notice that an outage is over. This is
// longer than the three seconds in which ARP gives up, and says so.
constexpr Duration connect_time = 4s;
constexpr Duration backlog_wait = 20ms;
constexpr Duration lookup_interval = 1ms;

constexpr const char* unix_socket = "its Unix socket";
constexpr const char* whole_address_needed =
    "it admits only those who have its whole address; dial that, or start it with `listen` or a secret";

bool is_on(const Attempt& attempt, Path path) { return path == Path::any || attempt.handshake->path() == path; }

}  // namespace

Attempts::Attempts(const Settings& settings, Reactor& reactor, const Hello& ours, Contact contact,
                   Reactor::Handler on_ready)
    : settings_(settings),
      reactor_(reactor),
      ours_(ours),
      contact_(std::move(contact)),
      on_ready_(std::move(on_ready)) {}

// The resolver may block for long, so a name is looked up on a thread of its own, which nobody waits for.
void Attempts::look_up() {
  try {
    if (!std::exchange(started_, true)) {
      add_candidates(contact_.candidates);
      if (contact_.worker != 0 || !contact_.candidates.empty()) return;
      auto task = std::make_shared<std::packaged_task<std::vector<SocketAddress>()>>(
          [host = contact_.host, port = contact_.port] { return resolve(host, port, false); });
      lookup_ = task->get_future();
      Thread("weft-lookup", [task] { (*task)(); }).detach();
    }
    if (lookup_.valid() && lookup_.wait_for(0s) == std::future_status::ready) add_candidates(lookup_.get());
    if (lookup_.valid()) wake_at(after(lookup_interval));
  } catch (const Error& error) {
    lookup_ = {};
    note(contact_.describe(), error);
  }
}

// A link-local address does not say which interface leads to it, so it is tried on each.
void Attempts::add_candidates(const std::vector<SocketAddress>& candidates) {
  candidates_ = candidates;
  for (const SocketAddress& candidate : candidates) {
    if (!candidate.link_local() || candidate.scope() != 0) {
      untried_.push_back(candidate);
      continue;
    }
    const std::size_t before = untried_.size();
    for (const Interface& each : interfaces(settings_.list("interfaces"))) {
      if (each.address.link_local()) untried_.push_back(candidate.with_scope(each.address.scope()));
    }
    if (untried_.size() == before) notes_.push_back(candidate.str() + ": no interface here has a link-local address");
  }
}

bool Attempts::may_dial(const std::function<bool(const SocketAddress&)>& wanted) const {
  return !started_ || lookup_.valid() || std::ranges::any_of(candidates_, wanted);
}

void Attempts::set_retrying(bool retrying) {
  if (std::exchange(retrying_, retrying) && !retrying) put_back_failed();  // for the last time
}

void Attempts::poll() {
  look_up();
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    Attempt& attempt = **next;
    Handshake& handshake = *attempt.handshake;
    try {
      std::optional<Handshake::Message> message = handshake.next();
      if (message && !std::exchange(attempt.expects_reply, false)) fail(Errc::peer_failed, "it spoke out of turn");
      if (message) attempt.reply = std::move(message);
      if (const unsigned before = std::exchange(attempt.stage, handshake.stage()); before != attempt.stage) {
        headway_ += attempt.stage - before;
        if (handshake.theirs()) check_greeting(attempt);
      }
      ++next;
    } catch (const Error& error) {
      const bool needs_token = error.code() == Errc::unsupported && contact_.worker == 0;
      note(attempt.where, needs_token ? Error(Errc::access_denied, whole_address_needed) : error);
      if (!handshake.theirs()) set_aside(attempt.address, error);
      hung_up_ = hung_up_ || handshake.hung_up();
      hung_up_locally_ = hung_up_locally_ || (handshake.hung_up() && handshake.path() == Path::local);
      attempt.failure = cause(error);
      attempt.handshake.reset();
      next = attempts_.erase(next);
    }
  }
}

void Attempts::check_greeting(const Attempt& attempt) {
  const Hello& hello = *attempt.handshake->theirs();
  const bool over_tcp = attempt.handshake->path() == Path::network;
  const std::uint64_t wanted = theirs_ ? theirs_->worker : contact_.worker;
  if (wanted != 0 && hello.worker != wanted) {
    // The workers of a context share its port, and one is as good as another.
    const bool alone = std::ranges::none_of(attempts_, [&](const auto& other) {
      return other.get() != &attempt && (other->handshake->theirs() || is_on(*other, Path::local));
    });
    const bool dialled_again = contact_.worker == 0 && released_port_;
    if (!dialled_again || !over_tcp || !alone) {
      met_two_workers_ = dialled_again;
      fail(Errc::unreachable, "another worker listens there");
    }
    theirs_.reset();
  }
  if (!theirs_) theirs_ = hello;
  if (over_tcp && reached_.family() == AF_UNSPEC) reached_ = attempt.address;
}

void Attempts::note(std::string_view where, const Error& error) {
  std::string text = fmt::format("{}: {}", where, cause(error));
  if (std::ranges::find(notes_, text) == notes_.end()) notes_.push_back(std::move(text));
  const bool telling = error.code() == Errc::access_denied || error.code() == Errc::out_of_resources;
  if (telling && error_ != Errc::access_denied) error_ = static_cast<Errc>(error.code().value());
}

void Attempts::set_aside(const SocketAddress& address, const Error& error) {
  if (address.family() == AF_UNSPEC || error.code() != Errc::unreachable) return;
  if (failed_.empty()) next_round_ = after(std::exchange(back_off_, std::min(2 * back_off_, most_back_off)));
  failed_.push_back(address);
}

void Attempts::put_back_failed() {
  untried_.insert(untried_.end(), failed_.begin(), failed_.end());
  failed_.clear();
}

void Attempts::note_timeout(Duration limit) {
  const std::string within = fmt::format("within {} (WEFT_PEER_TIMEOUT)", duration_text(limit));
  for (const auto& each : attempts_) {
    notes_.push_back(fmt::format("{}: {} {}", each->where,
                                 each->handshake->connected() ? "connected, but it did not finish the handshake"
                                                              : "no answer (are packets being dropped?)",
                                 within));
  }
  if (backlog_full_) notes_.push_back(fmt::format("{}: its backlog did not make room {}", unix_socket, within));
  for (const SocketAddress& each : untried_) notes_.push_back(each.str() + ": not tried, for want of time");
  if (lookup_.valid()) notes_.push_back(fmt::format("its name was not resolved within {}", duration_text(limit)));
}

std::shared_ptr<Attempt> Attempts::greeted(Path path) const {
  const auto found = std::ranges::find_if(
      attempts_, [path](const auto& each) { return each->handshake->theirs() && is_on(*each, path); });
  return found != attempts_.end() ? *found : nullptr;
}

const Attempt* Attempts::oldest(Path path) const {
  const auto found = std::ranges::find_if(attempts_, [path](const auto& each) { return is_on(*each, path); });
  return found != attempts_.end() ? found->get() : nullptr;
}

void Attempts::release_greeted(Path path) {
  while (const std::shared_ptr<Attempt> attempt = greeted(path)) {
    if (is_on(*attempt, Path::local)) {
      next_local_ = {};
    } else {
      untried_.push_front(attempt->address);
      released_port_ = true;
    }
    attempt->handshake.reset();
    attempts_.remove(attempt);
  }
}

bool Attempts::pursue(Path path) {
  if (path == Path::any) return pursue_network() || (theirs_ && pursue_local());
  // The port may lead to another worker this time, which is as good only if nothing is left of the first.
  if (path == Path::network && contact_.worker == 0 && released_port_ && !untried_.empty())
    release_greeted(Path::local);
  if (!(path == Path::local ? pursue_local() : pursue_network())) return false;
  // Diallers that each keep one socket and wait for a second could fill the listener, and none would get on.
  const Path other = path == Path::local ? Path::network : Path::local;
  if (const Attempt* const awaited = oldest(path); awaited != nullptr && Clock::now() < awaited->began + hold_time) {
    if (greeted(other)) wake_at(awaited->began + hold_time);
  } else {
    release_greeted(other);
  }
  return true;
}

bool Attempts::pursue_local() {
  if ((theirs_ || contact_.worker != 0) && Clock::now() >= next_local_) {
    next_local_ = never;
    backlog_full_ = false;
    start({});
  }
  if (backlog_full_) wake_at(next_local_);
  return backlog_full_ || oldest(Path::local) != nullptr;
}

bool Attempts::pursue_network() {
  attempts_.remove_if([this, now = Clock::now()](const auto& each) {
    const bool overdue =
        !each->handshake->connected() && is_on(*each, Path::network) && now >= each->began + connect_time;
    if (overdue) untried_.push_back(each->address);
    return overdue;
  });
  if (retrying_ && oldest(Path::network) != nullptr && Clock::now() >= next_round_) put_back_failed();
  while (!untried_.empty() && (oldest(Path::network) == nullptr || Clock::now() >= next_candidate_)) {
    const SocketAddress candidate = untried_.front();
    untried_.pop_front();
    const std::size_t before = attempts_.size();
    start(candidate);
    if (attempts_.size() != before) next_candidate_ = after(stagger);
  }
  if (!untried_.empty()) wake_at(next_candidate_);
  if (retrying_ && !failed_.empty() && oldest(Path::network) != nullptr) wake_at(next_round_);
  for (const auto& each : attempts_) {
    if (!each->handshake->connected() && is_on(*each, Path::network)) wake_at(each->began + connect_time);
  }
  return oldest(Path::network) != nullptr || lookup_.valid();
}

// Without an address it dials the Unix socket.
void Attempts::start(const SocketAddress& address) {
  const bool local = address.family() == AF_UNSPEC;
  const auto attempt = std::make_shared<Attempt>();
  attempt->where = local ? unix_socket : address.str();
  attempt->address = address;
  try {
    Fd socket = local ? dial_unix(unix_name(theirs_ ? theirs_->worker : contact_.worker)) : dial_tcp(address);
    auto tls =
        std::make_unique<Tls>(tls_identity(contact_.worker), Tls::derive_key(contact_.token, settings_.text("secret")));
    attempt->handshake.emplace(std::move(socket), local ? Path::local : Path::network, std::move(tls));
    attempt->handshake->set_hello(ours_);
    attempt->handshake->watch(reactor_, on_ready_);
    attempt->began = Clock::now();
    attempts_.push_back(attempt);
  } catch (const Error& error) {
    set_aside(address, error);
    // A Unix socket that does not block has no way to wait for room in the backlog.
    if (error.code() != Errc::would_block) return note(attempt->where, error);
    backlog_full_ = true;
    next_local_ = after(backlog_wait);
  }
}

}  // namespace weft
