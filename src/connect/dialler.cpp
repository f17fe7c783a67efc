// Implements Dialler.
#include "connect/dialler.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "connect/connector.hpp"

namespace weft {
namespace {

// What the last of several tries gets for its next step, once the time for retrying is over.
constexpr Duration last_chance = 250ms;
constexpr Duration order_wait = 5ms;
// How long others wait for it to find out where its host and port lead.
constexpr Duration time_to_identify = 2s;
// A hang-up on the Unix socket is usually bad luck, so it takes this many before the dial settles for a slower link.
constexpr unsigned tries_for_unix_socket = 3;
// With failover, the path that a try has taken may be lost under it. So a try that has come somewhere is repeated this
// often, and one that comes no further for this long, which doubles, gives way to a fresh one.
constexpr unsigned tries_with_failover = 4;
constexpr Duration first_time_to_stall = 1s;

}  // namespace

Dialler::Try::Try(Connector& connector, const Contact& contact, Reactor::Handler on_ready)
    : attempts(connector.settings(), connector.reactor(), connector.hello(), contact, std::move(on_ready)),
      negotiation(connector, attempts) {}

Dialler::Dialler(Connector& connector, Session& session, const Contact& contact)
    : connector_(connector),
      session_(session),
      contact_(contact),
      back_off_(least_back_off),
      jitter_(connector.hello().worker + began_.time_since_epoch().count()),
      failover_((connector.hello().features & feature_failover) != 0),
      time_to_stall_(std::min(first_time_to_stall, connector.settings().duration("peer_timeout") / 4)),
      wake_(connector.reactor(), [this] { run(&Dialler::advance); }),
      stall_(connector.reactor(), [this] { run(&Dialler::on_stall); }),
      deadline_(connector.reactor(), [this] { run(&Dialler::on_deadline); }),
      retry_window_(connector.reactor(),
                    [this] {
                      next_try_ = {};  // the last one
                      limit_last_try();
                      look_again();
                    }),
      first_timeout_(connector.reactor(), [this] { limit_last_try(); }),
      identifying_(connector.reactor(), [] {}) {
  identifying_.start(time_to_identify);
  look_again();
}

void Dialler::retry_for(Duration limit) noexcept {
  if (limit <= retry_for_) return;
  retry_for_ = limit;
  const Duration left = limit == forever ? forever : limit - (Clock::now() - began_);
  if (left > Duration::zero()) retry_window_.start(left);
  if (try_) look_again();
}

void Dialler::look_again(Duration within) noexcept {
  wake_.bring_forward(after(within));
  connector_.reactor().sleep().request_attention();
}

void Dialler::start_over() noexcept {
  end_try();
  look_again();
}

void Dialler::stop() noexcept {
  stopped_ = true;
  unlink();
}

bool Dialler::may_be_dialling(const Hello& theirs, std::span<const SocketAddress> advertised) const {
  if (!identifying_.pending()) return false;
  const auto is_theirs = [&](const SocketAddress& address) {
    return (address.loopback() && address.port() == theirs.port) ||
           std::ranges::find(theirs.candidates, address) != theirs.candidates.end() ||
           std::ranges::find(advertised, address) != advertised.end();
  };
  return try_ ? try_->attempts.may_dial(is_theirs) : tries_ == 0;
}

void Dialler::run(void (Dialler::*step)()) noexcept {
  const auto keep = shared_from_this();
  try {
    (this->*step)();
  } catch (const std::exception& error) {
    if (!stopped_) session_.end(Errc::out_of_resources, try_format("this process could not dial it: {}", error.what()));
  }
}

void Dialler::advance() {
  if (connector_.waits_its_turn(session_)) return wait_for_turn();
  if (!try_ && Clock::now() < next_try_) return wake_.set(next_try_);
  if (!try_) begin_try();
  pursue();
}

// Its session may be closing, or may begin to, and the wait must not use up the time that it has for that.
void Dialler::wait_for_turn() {
  end_try();
  timing_ = false;
  record_headway_ = 0;
  deadline_.start(forever);
  if (connector_.waits_for_a_close(session_)) session_.dial_moves();
  const Duration limit = connector_.settings().duration("peer_timeout");
  wake_.set(limit == forever ? never : after(limit / Timeout::steps));
}

void Dialler::begin_try() {
  try_ = std::make_unique<Try>(connector_, contact_, [this](std::uint32_t) { run(&Dialler::advance); });
  if (++tries_ == 1) first_timeout_.start(connector_.settings().duration("peer_timeout"));
  connector_.count_as_trying(*this);
  if (std::exchange(timing_, true)) return;
  most_headway_ = 0;
  deadline_.start(connector_.settings().duration("peer_timeout"));
}

void Dialler::end_try() noexcept {
  try_.reset();
  stall_.start(forever);
  unlink();
}

void Dialler::pursue() {
  auto& [attempts, negotiation, identified] = *try_;
  attempts.set_retrying(retrying());
  attempts.poll();
  if (attempts.hung_up(Path::local) && tries_ < tries_for_unix_socket) return on_failure(false);
  const std::optional<Hello>& theirs = attempts.theirs();
  if (!theirs) {
    // The Unix socket fails at once if the worker is elsewhere, so the network is dialled only then.
    const auto& links = connector_.allowed_links();
    const bool any_local = std::ranges::any_of(links, [](const LinkType* link) { return link->path != Path::network; });
    if (!(any_local && attempts.pursue(Path::local)) && !attempts.pursue(Path::network)) return on_failure(false);
    return keep_time();
  }
  if (identified != theirs->worker) {
    if (connector_.follows_another(session_, *theirs)) {
      session_.dial_moves();  // the other is closing, so this ends
      return wake_.set(after(order_wait));
    }
    identified = theirs->worker;
    connector_.identify(session_, *theirs);
    if (stopped_) return;
    if (connector_.waits_its_turn(session_)) return advance();
  }
  if (std::optional<NewConnection> connection = negotiation.advance()) {
    start_over();  // in case the connection goes to an earlier session
    return connector_.open(std::move(*connection));
  }
  if (negotiation.failed()) return on_failure(false);
  keep_time();
}

// A slow path may take `peer_timeout` for each step. Steps that an earlier try has made already do not count, or a
// listener that always hangs up would be dialled for ever.
void Dialler::keep_time() {
  const unsigned headway = try_->attempts.headway() + try_->negotiation.headway();
  if (failover_ && contact_.candidates.size() > 1 &&
      (std::exchange(last_headway_, headway) != headway || !stall_.pending())) {
    stall_.start(try_->negotiation.probing() ? forever : time_to_stall_);
  }
  if (headway > most_headway_) {
    most_headway_ = headway;
    deadline_.start(connector_.settings().duration("peer_timeout"));
  }
  // Retrying sets the deadline afresh, but must not hold up a close.
  const bool is_record = headway > record_headway_;
  if (is_record) {
    record_headway_ = headway;
    record_try_ = tries_;
  }
  if (is_record || (try_->negotiation.probing() && record_try_ == tries_)) session_.dial_moves();
  wake_.set(std::min(try_->attempts.take_wake(), try_->negotiation.take_wake()));
}

void Dialler::limit_last_try() noexcept {
  if (retry_for_ == Duration::zero() || retrying() || first_timeout_.pending()) return;
  const bool repeats = tries_ > (try_ ? 1U : 0U);
  if (!repeats || connector_.settings().duration("peer_timeout") == forever) return;
  if ((try_ && try_->attempts.theirs()) || connector_.waits_its_turn(session_)) return;
  if (!std::exchange(timing_, true)) most_headway_ = 0;
  deadline_.start(last_chance);
  look_again();  // it may be asleep, though its turn has come
}

void Dialler::on_stall() {
  time_to_stall_ = std::min<Duration>(2 * time_to_stall_, 1h);
  start_over();
}

void Dialler::on_deadline() {
  if (!try_ || !try_->negotiation.probing()) return on_failure(true);
  deadline_.start(connector_.settings().duration("peer_timeout"));
}

void Dialler::on_failure(bool timed_out) {
  if (try_) {
    const Errc of_links = try_->negotiation.error();
    const bool links_tell_more = of_links == Errc::access_denied || try_->attempts.error() == Errc::unreachable;
    last_error_ = links_tell_more ? of_links : try_->attempts.error();
    last_causes_ = causes(timed_out);
  }
  if (last_error_ != Errc::access_denied && !timed_out && worth_repeating()) return rest();
  if (last_error_ == Errc::unreachable && retrying()) {
    timing_ = false;
    deadline_.start(forever);
    return rest();
  }
  session_.end(last_error_,
               tries_ > 1 ? fmt::format("{}, in the last of {} tries", last_causes_, tries_) : last_causes_);
}

// The listener is there, but one of the two ends is short of something that will come free, or luck was bad.
bool Dialler::worth_repeating() const {
  return try_->attempts.hung_up(Path::any) || try_->attempts.met_two_workers() ||
         try_->negotiation.listener_lacks_resources() ||
         (failover_ && try_->attempts.headway() != 0 && tries_ < tries_with_failover) ||
         (last_error_ == Errc::out_of_resources && connector_.others_hold_sockets(*this));
}

// The jitter spreads a crowd that has failed together.
void Dialler::rest() {
  end_try();
  const Duration wait = std::exchange(back_off_, std::min(2 * back_off_, most_back_off));
  next_try_ = after(wait - (wait / 512 * std::uniform_int_distribution(0, 256)(jitter_)));
  wake_.set(next_try_);
}

std::string Dialler::causes(bool timed_out) {
  auto& [attempts, negotiation, identified] = *try_;
  if (negotiation.error() == Errc::access_denied) return negotiation.verdicts().front();
  if (timed_out) {
    attempts.note_timeout(connector_.settings().duration("peer_timeout"));
    negotiation.note_timeout();
  }
  std::vector<std::string> lines = negotiation.verdicts();
  lines.insert(lines.end(), attempts.notes().begin(), attempts.notes().end());
  const bool greeted = attempts.theirs().has_value();
  if (lines.empty()) lines.emplace_back(greeted ? "this end allows no link (WEFT_LINKS)" : "its address names no host");
  return fmt::format("{} ({})", greeted && !timed_out ? "no link to it works" : "no path led to it",
                     fmt::join(lines, "; "));
}

}  // namespace weft
