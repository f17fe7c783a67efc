// Implements Dialler.
#include "connect/dialler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/thread.hpp"
#include "connect/connector.hpp"

namespace weft {
namespace {

// The next candidate is dialled when the last has failed, or has not answered for this long.
constexpr Duration stagger = 50ms;
constexpr Duration probe_time = 2s;
constexpr Duration busy_wait = 5ms;
constexpr Duration poll_interval = 1ms;  // for a name lookup or a probe

constexpr const char* whole_address_needed =
    "it admits only those who have its whole address; dial that, or start it with `listen` or a secret";

}  // namespace

Dialler::Dialler(Connector& connector, Session& session, Contact contact)
    : connector_(connector),
      session_(session),
      contact_(std::move(contact)),
      wake_(connector.reactor(), [this] { advance(); }),
      deadline_(connector.reactor(), [this] { give_up(true); }) {
  wake_.set(Clock::now());
  deadline_.set(after(connector.settings().duration("peer_timeout")));
  connector.reactor().sleep().request_attention();
}

void Dialler::advance() {
  const auto keep = shared_from_this();
  next_wake_ = never;
  look_up();
  poll_attempts();
  if (!theirs_) {
    if (const Attempt* const first = greeted(Path::any)) {
      theirs_ = first->handshake->theirs();
      if (!connector_.identify(session_, *theirs_)) return;
    }
  }
  if (theirs_) return choose();
  // The Unix socket fails at once if the worker is elsewhere, so the network is dialled only then.
  const auto& links = connector_.allowed_links();
  const bool any_local = std::ranges::any_of(links, [](const LinkType* link) { return link->path != Path::network; });
  if (!(any_local && pursue(Path::local)) && !pursue(Path::network)) give_up(false);
}

void Dialler::wake_at(Time when) {
  next_wake_ = std::min(next_wake_, when);
  wake_.set(next_wake_);
}

// The resolver may block for long, so a name is looked up on a thread of its own, which nobody waits for.
void Dialler::look_up() {
  try {
    if (!std::exchange(started_, true)) {
      add_candidates(contact_.candidates);
      if (contact_.worker != 0 || !contact_.candidates.empty()) return;
      auto task = std::make_shared<std::packaged_task<std::vector<SocketAddress>()>>(
          [host = contact_.host, port = contact_.port] { return resolve(host, port, false); });
      lookup_ = task->get_future();
      start_thread("weft-lookup", [task] { (*task)(); }).detach();
    }
    if (lookup_.valid() && lookup_.wait_for(0s) == std::future_status::ready) add_candidates(lookup_.get());
    if (lookup_.valid()) wake_at(after(poll_interval));
  } catch (const Error& error) {
    lookup_ = {};
    note(contact_.describe(), error);
  }
}

// A link-local address does not say which interface leads to it, so it is tried on each.
void Dialler::add_candidates(const std::vector<SocketAddress>& candidates) {
  for (const SocketAddress& candidate : candidates) {
    if (!candidate.link_local() || candidate.scope() != 0) {
      untried_.push_back(candidate);
      continue;
    }
    const std::size_t before = untried_.size();
    for (const Interface& each : interfaces(connector_.settings().list("interfaces"))) {
      if (each.address.link_local()) untried_.push_back(candidate.with_scope(each.address.scope()));
    }
    if (untried_.size() == before) paths_.push_back(candidate.str() + ": no interface here has a link-local address");
  }
}

void Dialler::poll_attempts() {
  for (auto attempt = attempts_.begin(); attempt != attempts_.end();) {
    try {
      attempt->message = attempt->handshake->next();
      const std::optional<Hello>& hello = attempt->handshake->theirs();
      const std::uint64_t wanted = theirs_ ? theirs_->worker : contact_.worker;
      if (hello && wanted != 0 && hello->worker != wanted) fail(Errc::unreachable, "another worker listens there");
      if (attempt->message && (&*attempt != proposed_on_ || probe_until_)) {
        fail(Errc::peer_failed, "it spoke out of turn");
      }
      ++attempt;
    } catch (const Error& error) {
      const bool needs_token = error.code() == Errc::unsupported && contact_.worker == 0;
      note(attempt->where, needs_token ? Error(Errc::access_denied, whole_address_needed) : error);
      if (&*attempt == proposed_on_) reject(cause(error));
      attempt = attempts_.erase(attempt);
    }
  }
}

void Dialler::note(std::string_view where, const Error& error) {
  paths_.push_back(fmt::format("{}: {}", where, cause(error)));
  if (error.code() == Errc::access_denied || error.code() == Errc::out_of_resources) {
    error_ = static_cast<Errc>(error.code().value());
  }
}

Dialler::Attempt* Dialler::greeted(Path path) {
  const auto found = std::ranges::find_if(attempts_, [path](const Attempt& each) {
    return each.handshake->theirs() && (path == Path::any || each.handshake->path() == path);
  });
  return found == attempts_.end() ? nullptr : &*found;
}

// Starts what is due on such a path, and says whether there is still hope for it.
bool Dialler::pursue(Path path) {
  const auto under_way = [&] {
    return std::ranges::any_of(attempts_, [path](const Attempt& each) { return each.handshake->path() == path; });
  };
  if (path == Path::local) {
    const std::uint64_t worker = theirs_ ? theirs_->worker : contact_.worker;
    if (worker != 0 && !std::exchange(tried_local_, true)) {
      attempt("its Unix socket", path, [worker] { return dial_unix(unix_name(worker)); });
    }
    return under_way();
  }
  while (!untried_.empty() && (!under_way() || Clock::now() >= next_attempt_)) {
    const SocketAddress candidate = untried_.front();
    untried_.pop_front();
    const std::size_t before = attempts_.size();
    attempt(candidate.str(), path, [&candidate] { return dial_tcp(candidate); });
    if (attempts_.size() != before) next_attempt_ = after(stagger);
  }
  if (!untried_.empty()) wake_at(next_attempt_);
  return under_way() || lookup_.valid();
}

void Dialler::attempt(std::string where, Path path, const std::function<Fd()>& connect) {
  Attempt& added = attempts_.emplace_back();
  added.where = std::move(where);
  try {
    Fd socket = connect();
    auto tls = std::make_unique<Tls>(tls_identity(contact_.worker),
                                     Tls::derive_key(contact_.token, connector_.settings().text("secret")));
    added.handshake.emplace(std::move(socket), path, std::move(tls));
    added.handshake->set_hello(connector_.hello());
    added.handshake->watch(connector_.reactor(), [this] { advance(); });
  } catch (const Error& error) {
    note(added.where, error);
    attempts_.pop_back();
  }
}

// Goes through this end's links in order of preference, until one is proposed or has to be waited for.
void Dialler::choose() {
  const auto& links = connector_.allowed_links();
  while (link_ < links.size()) {
    const LinkType& link = *links[link_];
    if (channel_) {
      if (negotiate()) return;
    } else if (std::ranges::find(theirs_->links, link.name) == theirs_->links.end()) {
      reject(fmt::format("the listener allows only \"{}\" (WEFT_LINKS)", fmt::join(theirs_->links, ",")));
    } else if (connector_.hello().encrypt && !link.confidential) {
      reject("it cannot encrypt (WEFT_ENCRYPT)");
    } else if (Attempt* const ready = greeted(link.path)) {
      if (Clock::now() < retry_at_ || !connector_.may_propose(theirs_->worker)) return wake_at(after(busy_wait));
      propose(link, *ready);
      if (channel_) return;
    } else if (pursue(link.path == Path::local ? Path::local : Path::network)) {
      return;
    } else {
      reject(link.path == Path::local ? "it needs the listener's Unix socket" : "no path led to the listener");
    }
  }
  give_up(false);
}

void Dialler::propose(const LinkType& link, Attempt& attempt) {
  try {
    connector_.check_budget(link, *theirs_);
    channel_ = connector_.link(link).open(attempt.handshake->info(true));
    const Offer offer = channel_->offer();
    attempt.handshake->send(Handshake::Type::propose, Writer().text(link.name).blob(offer.bytes).take(), offer.fds);
    proposed_on_ = &attempt;
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) error_ = Errc::out_of_resources;
    reject(cause(error));
  }
}

// Follows a proposal up. False if it has come to nothing; true if it must be waited for, or the dial is over.
bool Dialler::negotiate() {
  Handshake& handshake = *proposed_on_->handshake;
  try {
    if (std::optional<Handshake::Message> message = std::exchange(proposed_on_->message, {})) {
      Reader reader(message->body);
      if (message->type == Handshake::Type::busy) {
        channel_.reset();
        proposed_on_ = nullptr;
        retry_at_ = after(busy_wait);
        return false;
      }
      if (message->type != Handshake::Type::answer) fail(Errc::unsupported, "the listener declined: {}", reader.text());
      const ConstSpan offered = reader.blob();
      probe_until_ = after(probe_time);
      channel_->accept({{offered.begin(), offered.end()}, std::move(message->fds)});
    }
    if (!probe_until_) return true;
    if (channel_->probe()) {
      confirm();
    } else if (Clock::now() < *probe_until_) {
      wake_at(after(poll_interval));
    } else {
      fail(Errc::unreachable, "nothing came back over it within {}", duration_text(probe_time));
    }
    return true;
  } catch (const Error& error) {
    reject(cause(error));
  }
  try {
    handshake.send(Handshake::Type::withdraw);
  } catch (const Error&) {
    wake_at(Clock::now());  // poll_attempts() will find the socket dead, and say why
  }
  return false;
}

void Dialler::reject(std::string_view why) {
  verdicts_.push_back(fmt::format("{}: not taken: {}", connector_.allowed_links()[link_++]->name, why));
  channel_.reset();
  proposed_on_ = nullptr;
  probe_until_.reset();
}

void Dialler::confirm() {
  const auto& links = connector_.allowed_links();
  const LinkType& taken = *links[link_];
  connector_.check_budget(taken, *theirs_);  // other dials may have ended since the proposal
  std::vector<std::string> lines = verdicts_;
  lines.push_back(fmt::format("{}: taken, after a handshake over {}", taken.name, proposed_on_->where));
  for (std::size_t later = link_ + 1; later < links.size(); ++later) {
    lines.push_back(fmt::format("{}: not tried, since {} comes first", links[later]->name, taken.name));
  }
  for (const LinkType& link : link_table()) {
    if (std::ranges::find(links, &link) == links.end()) {
      lines.push_back(fmt::format("{}: not tried, since the dialler does not allow it (WEFT_LINKS)", link.name));
    }
  }
  constexpr std::size_t most_paths = 24;  // keeps the message within one record
  lines.insert(lines.end(), paths_.begin(),
               paths_.begin() + static_cast<std::ptrdiff_t>(std::min(paths_.size(), most_paths)));
  Writer writer;
  for (const std::string& line : lines) writer.text(line.substr(0, 400));
  Handshake& handshake = *proposed_on_->handshake;
  handshake.send(Handshake::Type::confirm, writer.take());
  connector_.open(session_, handshake, taken, std::move(channel_), fmt::to_string(fmt::join(lines, "\n")));
}

void Dialler::give_up(bool timed_out) {
  const auto keep = shared_from_this();
  if (timed_out) {
    const std::string limit = duration_text(connector_.settings().duration("peer_timeout"));
    for (const Attempt& each : attempts_) {
      paths_.push_back(fmt::format("{}: {} within {} (WEFT_PEER_TIMEOUT)", each.where,
                                   each.handshake->connected() ? "connected, but it did not finish the handshake"
                                                               : "no answer (are packets being dropped?)",
                                   limit));
    }
    for (const SocketAddress& each : untried_) paths_.push_back(each.str() + ": not tried, for want of time");
    if (lookup_.valid()) paths_.push_back(fmt::format("its name was not resolved within {}", limit));
  }
  std::vector<std::string> lines = verdicts_;
  lines.insert(lines.end(), paths_.begin(), paths_.end());
  if (lines.empty()) lines.emplace_back(theirs_ ? "this end allows no link (WEFT_LINKS)" : "its address names no host");
  session_.end(error_, fmt::format("{} ({})", theirs_ && !timed_out ? "no link to it works" : "no path led to it",
                                   fmt::join(lines, "; ")));
}

}  // namespace weft
