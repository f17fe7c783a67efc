#include "sockets/rings.hpp"

#include <bit>

#include "sockets/local_socket.hpp"
#include "sockets/log.hpp"
#include "sockets/process.hpp"
#include "sockets/spin.hpp"

namespace weft::sockets {
namespace {

// A reader that is killed leaves its gate open, so the writer looks this often whether it lives.
constexpr Nanoseconds liveness_interval = 10ms;

// After 1, 2, 4 and so on misses in a row, and then after every 256th.
bool is_due(std::uint32_t misses) { return std::has_single_bit(misses) || (misses != 0 && misses % 256 == 0); }

}  // namespace

bool Rings::adopt(PlainFd ledger, PlainFd page) {
  if (!ledger_file_.keep(std::move(ledger)) || !page_file_.keep(std::move(page))) return false;
  if (!ledger_.map(ledger_file_.get()) || !page_.map(page_file_.get())) return false;
  ++count_;
  return true;
}

bool Rings::create(int socket) {
  if (!adopt(Shared<Ledger>::make_file("weft-ledger"), Shared<Page>::make_file("weft-ring"))) return false;
  ledger_->magic = Ledger::expected_magic;
  ledger_->socket_inode = tcp::inode(socket);
  ledger_->page_inode = tcp::inode(page_file_.get());
  ledger_->nonblocking = tcp::is_nonblocking(socket);
  lose_sight();
  ledger_->doubts = 1;
  return true;
}

bool Rings::give_page(int local_socket) const {
  if (!local::give(local_socket, page_file_.get())) return false;
  ledger_->given = true;
  return true;
}

bool Rings::open_relay(const HiddenFd& socket) {
  ledger_->given = relay_.open(socket, page_file_);
  return ledger_->given;
}

void Rings::let_inherit(bool inherit) const {
  for (const HiddenFd* file : {&ledger_file_, &page_file_})
    sys(SYS_fcntl, file->get(), F_SETFD, inherit ? 0 : FD_CLOEXEC);
}

void Rings::close(int socket) {
  in().hold();
  if (ledger_->shared) {
    // This may not be the last holder. If it is, and bytes are unread, the peer's explain_end() makes up for the reset.
    in().release();
  } else if (in().unread().size != 0 && !process::is_passive() && tcp::inode(socket) == ledger_->socket_inode) {
    page_->end_declared = 1;
    tcp::reset_at_close(socket);
  }
  relay_.close();
  ledger_file_.close();
  page_file_.close();
}

Rings::Totals Rings::totals() const {
  return {ledger_->out.tail, page_->tcp_written, ledger_->in.head, page_->tcp_read};
}

void Rings::settle_read(std::uint64_t bytes) const {
  count_read(bytes);
  in().release();
}

void Rings::settle_written(std::uint64_t bytes) const {
  count_written(bytes);
  --page_->uncounted_writers;
  ledger_->writers -= Ledger::writers_hold;
}

void Rings::lose_sight() const {
  in().hold();
  ledger_->writers += Ledger::writers_hold;
  ++page_->uncounted_writers;
}

void Rings::regain_sight() const {
  ++ledger_->doubts;
  settle_read(0);
  settle_written(0);
}

void Rings::pin(Directions directions, Reason reason) const {
  // The holds come first, so that they are in force when any caller returns.
  if ((directions & ~ledger_->pinned & incoming) != 0) in().hold();
  if ((directions & ~ledger_->pinned & outgoing) != 0) {
    ledger_->writers += Ledger::writers_hold;
    ++page_->uncounted_writers;
  }
  ledger_->pinned |= directions;
  Reason first = Reason::none;
  ledger_->pinned_because.compare_exchange_strong(first, reason);
}

void Rings::end(Directions directions) const {
  pin(directions, Reason::none);
  if ((directions & incoming) != 0) ledger_->end_seen = true;
  if ((directions & outgoing) != 0) page_->end_declared = 1;
}

void Rings::discard() const {
  ledger_->end_seen = true;
  ledger_->in.health = Inbound::Health::discarded;
  page_->end_declared = 1;
}

void Rings::reset(int socket, Reason reason) const {
  pin(both_ways, reason);
  log(LogLevel::warn, "socket %d is reset, since %s%s", socket, explain(reason),
      in().unread().size != 0 ? " while its ring held unread bytes" : "");
  discard();
  // Another thread may have closed the descriptor.
  if (tcp::inode(socket) == ledger_->socket_inode) tcp::reset(socket);
}

bool Rings::invite(int socket) const {
  if (in().gate().is_open()) return true;
  if (!is_linked() || process::is_passive() || is_crowded()) return false;
  const std::optional<Gate> seen = in().unheld();
  return seen && (ledger_->doubts == ledger_->doubts_cleared_in || clear_doubts_in(socket, *seen)) && in().open(*seen);
}

bool Rings::clear_doubts_in(int socket, Gate seen) const {
  if (socket < 0) return false;
  const std::uint32_t doubts = ledger_->doubts;
  const std::uint64_t counted = page_->tcp_read;
  const std::optional<std::uint64_t> read = tcp::bytes_read(socket);
  // Any read that has begun since has shut the gate once more.
  if (!read || in().gate().word != seen.word) return false;
  if (*read != counted || tcp::needs_kernel(socket)) {
    pin(both_ways, *read != counted ? Reason::bypassed : Reason::option);
    return false;
  }
  ledger_->nonblocking = tcp::is_nonblocking(socket);
  ledger_->doubts_cleared_in = doubts;
  return true;
}

bool Rings::expects_tcp(int socket) const {
  if (const Page* const peer = peer_.get()) return peer->uncounted_writers != 0 || peer->tcp_written > page_->tcp_read;
  return !is_relayed() || process::is_passive() || tcp::events(socket, POLLIN) != 0;
}

int Rings::explain_end() {
  if (const int kept = take_kept_failure()) return kept;
  if (!is_linked() || ledger_->end_seen.exchange(true)) return 0;
  pin(incoming, Reason::none);
  const std::uint64_t sent = ledger_->out.tail;
  const RelayPage* const relay = relay_.page();
  if (relay != nullptr && relay->consumed == sent) return 0;
  // Without an answer, what was last heard must do: a needless reset is better than a clean end after lost bytes.
  if (relay != nullptr) relay_.await_final();
  if (relay != nullptr ? relay->end_declared != 0 : peer_->end_declared != 0) return 0;
  // The peer has closed, or died. With bytes unread in TCP, its kernel would have sent a reset.
  pin(outgoing, Reason::none);
  return (relay != nullptr ? relay->consumed : peer_->consumed) != sent ? ECONNRESET : 0;
}

void Rings::note_failure(int error) const {
  if (error != ECONNRESET && error != EPIPE && error != ETIMEDOUT) return;
  pin(outgoing, Reason::none);
  // After shutdown(), a write's EPIPE says nothing of the peer.
  if (error != EPIPE || page_->end_declared == 0) ledger_->end_seen = true;
}

void Rings::keep_failure(int error) const {
  note_failure(error);
  if (error != EAGAIN && error != EINTR && error != EPIPE && error != EFAULT) ledger_->kept_error = error;
}

void Rings::write(int socket, Cursor& from, const Interruption& interruption) {
  std::uint32_t nobody = 0;
  if (!is_linked() || process::is_passive() || !ledger_->writers.compare_exchange_strong(nobody, Ledger::ring_writer)) {
    return;
  }
  // An offer costs a round trip even if it is declined.
  const bool is_worth_it = !is_relayed() || ledger_->misses == 0 || is_due(ledger_->misses);
  if (is_worth_it && (ledger_->doubts == ledger_->doubts_cleared_out || clear_doubts_out(socket)) &&
      reader_lives(socket)) {
    Verdict verdict = Verdict::taken;
    while (verdict == Verdict::taken && from.left() != 0) verdict = push_patiently(from, interruption);
    if (verdict == Verdict::overrun) {
      pin(outgoing, Reason::bypassed);
      log(LogLevel::warn, "socket %d was written to past the library, so its bytes may be out of order", socket);
    }
    if (verdict == Verdict::gone) pin(outgoing, Reason::none);
    if (verdict == Verdict::unknown) reset(socket, Reason::unreachable);
  }
  // Over TCP this write would have carried an ACK. Without one, Nagle's rule holds the peer's next write for 40 ms.
  if (const std::uint64_t read = page_->tcp_read;
      from.done() != 0 && std::exchange(ledger_->acknowledged, read) != read) {
    tcp::acknowledge(socket);
  }
  ledger_->misses = from.left() == 0 ? 0 : from.done() != 0 ? 1 : ledger_->misses + 1;
  ledger_->writers -= Ledger::ring_writer;
}

bool Rings::clear_doubts_out(int socket) const {
  const std::uint32_t doubts = ledger_->doubts;
  const std::uint64_t counted = page_->tcp_written;
  const std::optional<std::uint64_t> written = tcp::bytes_written(socket);
  // Another thread's write may be counted and not yet made, so a lower figure only means "not now".
  if (!written || *written < counted || page_->tcp_written != counted) return false;
  if (*written > counted || tcp::needs_kernel(socket)) {
    pin(both_ways, *written > counted ? Reason::bypassed : Reason::option);
    return false;
  }
  ledger_->doubts_cleared_out = doubts;
  return true;
}

// If it does not, the write goes to TCP, which knows how to fail.
bool Rings::reader_lives(int socket) const {
  const Page* const peer = peer_.get();
  if (peer == nullptr) return true;  // its relay knows
  const Nanoseconds time = now(CLOCK_MONOTONIC_COARSE);
  if (time - ledger_->checked_at < liveness_interval) return true;
  ledger_->checked_at = time;
  const int events = tcp::events(socket, POLLRDHUP);
  if ((events & (POLLERR | POLLHUP)) != 0 || (events != 0 && peer->end_declared == 0)) {
    pin(outgoing, Reason::none);
    return false;
  }
  // The death of a reader that had shut down its own writing shows only in that it takes nothing.
  return peer->consumed >= std::exchange(ledger_->checked_tail, ledger_->out.tail) || events == 0;
}

Verdict Rings::push(Cursor& from) {
  const std::size_t size = std::min(from.left(), peer_ ? largest_piece : sizeof(RelayPage::piece));
  if (peer_) return Outbound(*peer_, ledger_->out).push(from, size, page_->tcp_written);
  const Verdict verdict = relay_.push(from, size, page_->tcp_written);
  if (verdict == Verdict::taken) ledger_->out.tail += size;
  return verdict;
}

// A stream that has fallen back to TCP returns to the ring only if its writer lets the reader catch up. It tries that
// at ever fewer writes, so a slow reader costs little.
Verdict Rings::push_patiently(Cursor& from, const Interruption& interruption) {
  constexpr std::size_t bulk = 16 * 1024;
  constexpr int most_spins = 20;
  Verdict verdict = push(from);
  const std::uint32_t misses = ledger_->misses;
  const bool waits_for_room = verdict == Verdict::full && (misses == 0 || from.done() != 0);
  const bool waits_for_tcp = verdict == Verdict::behind && is_due(misses) && (misses >= 4 || from.left() >= bulk);
  if (!waits_for_room && !waits_for_tcp) return verdict;

  const auto may_change = [&] {
    return verdict == Verdict::behind || verdict == Verdict::full || verdict == Verdict::shut;
  };
  const auto headway = [&]() -> std::uint64_t { return peer_ ? peer_->tcp_read.load() : 0; };
  for (int spins = 0; spins < most_spins; ++spins) {
    const std::uint64_t before = headway();
    for (Spin spin(Spin::For::output, interruption); may_change() && spin.again();) verdict = push(from);
    if (!may_change() || headway() == before) break;
  }
  return verdict;
}

}  // namespace weft::sockets
