#include "sockets/connection.hpp"

#include <cinttypes>
#include <limits>

#include "sockets/log.hpp"
#include "sockets/spin.hpp"

namespace weft::sockets {
namespace {

constexpr std::uint64_t no_more_looks = std::numeric_limits<std::uint64_t>::max();
// An end stops counting bytes, which costs a few percent, once its peer has not answered for all of these.
constexpr unsigned looks_before_giving_up = 8;
constexpr std::uint64_t calls_before_giving_up = 512;
constexpr Nanoseconds time_before_giving_up = 100ms;
// A fork gives rings to so many of the newest connections, since one of them is usually what the child is for.
constexpr std::uint64_t newest_at_fork = 16;
// A peer gets the page again only so often, since descriptors in flight count against their sender.
constexpr unsigned most_execs = 16;
// After so many lines, short connections are only counted.
constexpr std::uint64_t short_ones_logged = 100;

// A vfork child has the same address for it as its parent's thread.
constinit thread_local const char this_thread = 0;

}  // namespace

Connection::Connection(bool accepted) : next_look_(options.upgrade_after), rendezvous_(accepted) {}

Hold Connection::hold() {
  if (early_reads_.enter()) return Hold::early;
  rings_.in().hold();
  return Hold::ledger;
}

void Connection::release(Hold hold, std::size_t bytes) {
  if (hold == Hold::early && early_reads_.leave(bytes)) rings_.settle_read(early_reads_.bytes());
  if (hold != Hold::ledger) return;
  if (bytes != 0) rings_.count_read(bytes);
  rings_.in().release();
}

void Connection::leave_early_write(std::size_t bytes) {
  if (early_writes_.leave(bytes)) rings_.settle_written(early_writes_.bytes());
}

void Connection::note_read(bool found_nothing) {
  const unsigned before = empty_reads_.load(std::memory_order_relaxed);
  if (before < enough_empty_reads) empty_reads_.store(found_nothing ? before + 1 : 0, std::memory_order_relaxed);
}

bool Connection::invite(int fd) {
  return rings() != nullptr && (waits_are_seen() || !rings_.ledger().nonblocking) && rings_.invite(fd);
}

void Connection::pin(Directions directions, Reason reason) {
  const process::Lock lock;
  if (rings() != nullptr) return rings_.pin(directions, reason);
  if (!is_dormant()) dormant_because_ = reason;
}

void Connection::end(Directions directions) {
  const process::Lock lock;
  ended_ |= directions;
  if (rings() != nullptr) rings_.end(directions);
}

void Connection::abandon(int fd, Reason reason) {
  pin(both_ways, reason);
  if (rings() == nullptr) return;
  rings_.ledger().shared = true;
  if (rings_.in().unread().size != 0) rings_.reset(fd, reason);
}

// ---- Upgrading

void Connection::hurry(int fd) {
  if (options.upgrade_after == 0 && next_look_.load(std::memory_order_relaxed) != no_more_looks) look(fd);
}

void Connection::look(int fd) {
  const KeepErrno keep;
  const process::Lock lock;
  if (next_look_ == no_more_looks) return;
  const std::uint64_t calls = calls_;
  next_look_ = calls + calls / 4;
  if (process::is_passive() || process::forks != 0 || !process::owns_table()) return;
  waiting_because_ = unseen_ ? Reason::standard : is_crowded() ? Reason::crowded : Reason::unanswered;
  if (waiting_because_ != Reason::unanswered) return;
  if (is_dormant() || (rings() != nullptr && rings_.ledger().pinned == both_ways)) return stop_looking();
  const Reason reason = try_to_meet(fd);
  if (++looks_ == 1) first_look_at_ = now();
  // Two relays may first have to connect to each other.
  const Nanoseconds patience = rendezvous_.asks_relay() ? options.timeout : time_before_giving_up;
  const bool is_late = looks_ >= looks_before_giving_up && calls >= options.upgrade_after + calls_before_giving_up &&
                       now() - first_look_at_ > patience;
  if (reason == Reason::unanswered && !is_late) return;
  stop_looking();
  if (reason != Reason::none) pin(both_ways, reason);
}

Reason Connection::try_to_meet(int fd) {
  if (!ends_) ends_ = tcp::ends(fd);
  if (!ends_) return Reason::unanswered;
  if (rings() == nullptr && Rings::count() >= options.limit) return Reason::limit;
  Reason reason = rendezvous_.seek(*ends_, rings() != nullptr && rings_.ledger().given);
  if (reason == Reason::none && rings() == nullptr) reason = make_rings(fd);
  if (reason == Reason::none) reason = rendezvous_.exchange(rings_);
  if (reason == Reason::unanswered && adopted_) rings_.request_peer_page();
  return reason;
}

void Connection::serve_request() {
  const KeepErrno keep;
  const process::Lock lock;
  requests_served_ = rings_.peer_requests();
  if (process::is_passive() || closed_ || !ends_ || !process::owns_table() || pages_given_again_ == most_execs) return;
  ++pages_given_again_;
  rendezvous_.give_again(*ends_, rings_);
}

Reason Connection::make_rings(int fd) {
  if (tcp::needs_kernel(fd)) return Reason::option;
  if (!rings_.create(fd)) return Reason::resources;
  rings_.ledger().accepted = rendezvous_.is_accepted();
  if (unseen_) rings_.lose_sight();
  if (ended_ != 0) rings_.end(static_cast<Directions>(ended_));
  publish_rings();
  return Reason::none;
}

// Whoever fails to enter an EarlyUse must find the rings, so they come first.
void Connection::publish_rings() {
  has_rings_ = true;
  if (early_reads_.end()) rings_.settle_read(early_reads_.bytes());
  if (early_writes_.end()) rings_.settle_written(early_writes_.bytes());
}

void Connection::stop_looking() {
  next_look_ = no_more_looks;
  rendezvous_.close();
}

// ---- Descriptors

void Connection::set_unseen(bool unseen) {
  if (std::exchange(unseen_, unseen) == unseen || rings() == nullptr) return;
  if (unseen) return rings_.lose_sight();
  rings_.regain_sight();
}

void Connection::add_descriptor(int fd) {
  ++descriptors_;
  if (fd <= STDERR_FILENO) ++standard_descriptors_;
  if (standard_descriptors_ != 0) set_unseen(true);
}

void Connection::remove_descriptor(int fd) {
  if (fd <= STDERR_FILENO) --standard_descriptors_;
  if (--descriptors_ == 0) report(fd);
  set_unseen(standard_descriptors_ != 0);
  if (descriptors_ != 0) return;
  closed_ = true;
  stop_looking();
  if (rings() != nullptr) rings_.close(fd);
}

void Connection::report(int fd) {
  const std::uint64_t calls = calls_;
  if (logs(LogLevel::info) && !process::is_passive() && std::exchange(calls_reported_, calls) != calls) log_share(fd);
}

void Connection::log_share(int fd) {
  const Rings::Totals totals = rings() != nullptr ? rings_.totals() : Rings::Totals{};
  const std::uint64_t by_ring = totals.sent_by_ring + totals.received_by_ring;
  Reason reason = rings() != nullptr ? rings_.ledger().pinned_because : dormant_because_;
  if (reason == Reason::none && unseen_) reason = Reason::standard;
  const bool has_met = by_ring != 0 || (rings() != nullptr && rings_.is_linked());
  if (reason == Reason::none && !has_met) reason = waiting_because_;
  if (reason == Reason::too_short && !logs(LogLevel::debug) && ++short_ones_ > short_ones_logged) return;

  if (!ends_) ends_ = tcp::ends(fd);
  std::array<char, 2 * sizeof(tcp::Address::Text) + 4> name{};
  if (ends_) {
    std::snprintf(name.data(), name.size(), "%s to %s", ends_->own.text().data(), ends_->peer.text().data());
  } else {
    std::snprintf(name.data(), name.size(), "%d", fd);  // the kernel forgets the peer of a connection that has ended
  }
  if (!has_met) return log(LogLevel::info, "socket %s: no ring: %s", name.data(), explain(reason));
  const std::uint64_t sent = totals.sent_by_ring + totals.sent_by_tcp;
  const std::uint64_t received = totals.received_by_ring + totals.received_by_tcp;
  const std::uint64_t permille = by_ring * 1000 / std::max<std::uint64_t>(1, sent + received);
  log(LogLevel::info,
      "socket %s: %" PRIu64 ".%" PRIu64 "%% by %s (sent %" PRIu64 " of %" PRIu64 " bytes, received %" PRIu64
      " of %" PRIu64 ")%s%s",
      name.data(), permille / 10, permille % 10, rings_.is_relayed() ? "relayed ring" : "ring", totals.sent_by_ring,
      sent, totals.received_by_ring, received, reason == Reason::none ? "" : ", until ", explain(reason));
}

void Connection::report_short_ones() {
  const std::uint64_t count = std::exchange(short_ones_, 0);
  if (count <= short_ones_logged) return;
  log(LogLevel::info, "%" PRIu64 " more sockets had no ring: each ended within WEFT_SOCKETS_AFTER calls",
      count - short_ones_logged);
}

// ---- Fork and exec

// Rings cannot be handed to a holder later, so a connection gets them now or never.
void Connection::before_fork(int fd) {
  if (rings() == nullptr && !is_dormant()) {
    const bool is_new = made_ - serial_ < newest_at_fork && Rings::count() < options.limit / 2;
    if (is_new && !ends_ && !process::is_passive()) ends_ = tcp::ends(fd);
    const bool may_gain = is_new && ends_ && (ends_->look_local() || options.relay_name[0] != '\0');
    dormant_because_ = may_gain && !process::is_passive() ? make_rings(fd) : Reason::forked;
  }
  if (rings() == nullptr) return;
  rings_.ledger().shared = true;
  // The child's stdio may use it at once, before the child can take a hold of its own.
  if (unseen_) rings_.pin(both_ways, Reason::standard);
}

void Connection::in_forked_child() {
  inherited_ = true;
  calls_reported_ = calls_;
  short_ones_ = 0;
  descriptors_ = standard_descriptors_ = 0;
  unseen_ = false;  // that hold is the parent's to release
}

void Connection::bequeath(int fd, Heir heir, bool heir_has_library) {
  if (rings() == nullptr || heir == Heir::child) pin(both_ways, unseen_ ? Reason::standard : Reason::spawned);
  // The new program will not know of it, so it is reported now, even if it is unused.
  if (rings() == nullptr && heir == Heir::this_process && !inherited_ && logs(LogLevel::info) && tcp::ends(fd))
    log_share(fd);
  if (rings() == nullptr) return;
  Ledger& ledger = rings_.ledger();
  if (heir == Heir::this_process) {
    set_unseen(true);
    ledger.heir = getpid();
  } else {
    ledger.shared = true;
  }
  const bool has_bytes = rings_.in().unread().size != 0;
  if (heir_has_library) {
    if (has_bytes || heir == Heir::this_process) rings_.let_inherit(true);
  } else if (has_bytes && (!ledger.shared || fd == STDIN_FILENO || escape() == STDIN_FILENO)) {
    // Otherwise the socket has probably just been left open, and its reader stays.
    rings_.reset(fd, Reason::spawned);
  }
}

void Connection::take_back() {
  if (rings() == nullptr) return;
  rings_.let_inherit(false);
  pid_t self = getpid();
  if (rings_.ledger().heir.compare_exchange_strong(self, 0)) set_unseen(standard_descriptors_ != 0);
}

bool Connection::adopt(PlainFd ledger, PlainFd page) {
  if (!rings_.adopt(std::move(ledger), std::move(page))) return false;
  has_rings_ = true;
  early_reads_.end();
  early_writes_.end();
  inherited_ = adopted_ = true;
  // In any other process than the one that made the exec, that hold stays, since a program without the library has
  // come between.
  unseen_ = rings_.ledger().heir == getpid();
  return true;
}

void Connection::note_escape(int as) {
  pin(both_ways, Reason::spawned);
  if (escape() != STDIN_FILENO) escaped_as_ = as;
  escaped_through_ = &this_thread;
  escaped_in_ = getpid();
}

int Connection::escape() const {
  return escaped_through_ == &this_thread && escaped_in_ == getpid() ? escaped_as_ : -1;
}

void Connection::forget_escape() {
  if (escaped_through_ == &this_thread) escaped_through_ = nullptr;
}

}  // namespace weft::sockets
