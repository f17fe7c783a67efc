#include "relay/route.hpp"

#include <linux/futex.h>

#include "sockets/local_socket.hpp"
#include "sockets/owner.hpp"

namespace weft::tool {

using sockets::Reason;
using sockets::RelayPage;
using sockets::Verdict;
using MessageKind = RelayMessage::Kind;

namespace {

// A search holds a UDP port that the program may want.
constexpr Duration longest_search = 30s;
// How often the page of a mute program is looked at. That program spins for up to this long at the end of its stream.
constexpr Duration mute_interval = 20ms;

void wake_all(std::atomic<std::uint32_t>& futex) { sockets::sys(SYS_futex, &futex, FUTEX_WAKE, INT_MAX); }

}  // namespace

bool Route::Site::is_in_subnets(const SocketAddress& address) const {
  const Selection::Item item{"", address};
  return !subnets.pick({&item, 1}).empty();
}

Route::Route(const Site& site, std::uint64_t id, sockets::PlainFd socket)
    : site_(site),
      id_(id),
      socket_(std::move(socket)),
      watch_(site.reactor, socket_.get(), EPOLLIN, [this](std::uint32_t /*events*/) { read_socket(); }),
      timer_(site.reactor, [this] { on_hang_up(); }),
      finder_limit_(site.reactor,
                    [this] {
                      if (finder_) answer_program(Reason::unreachable);
                    }),
      next_look_(site.reactor, [this] { look_for_fin(); }) {}

// ---- The program

void Route::read_socket() {
  sockets::Introduction introduction{};
  const sockets::local::Received received =
      sockets::local::take(socket_.get(), std::as_writable_bytes(std::span(&introduction, 1)));
  if (received.is_pending()) return;
  if (received.size <= 0) return on_hang_up();
  if (!introduction_) return introduce(introduction);
  if (received.fd && far_id_ != 0 && !offers_) {
    if (!(page_ ? offers_.map(received.fd.get()) : page_.map(received.fd.get()))) return on_hang_up();
    if (offers_ && far_end_gone_) make_final();
  }
  look_for_fin();
}

void Route::look_for_fin() {
  if (!offers_ || has_inquired_ || far_end_gone_) return;
  has_inquired_ = offers_->saw_fin != 0;
  if (has_inquired_) return send({.kind = MessageKind::inquiry});
  if (offers_->is_mute != 0) next_look_.set(after(mute_interval));
}

void Route::introduce(const sockets::Introduction& introduction) {
  introduction_ = introduction;
  const SocketAddress peer = to_socket_address(introduction.ends.peer, introduction.ends.scope);
  if (!site_.is_in_subnets(peer)) return answer_program(Reason::outside_subnets);
  const sockets::Owner owner = sockets::owner_of(introduction.ends);
  if (owner.unknown_because != Reason::none) return answer_program(Reason::no_diagnosis);
  if (sockets::local::peer_user(socket_.get()) != owner.user) return answer_program(Reason::stranger);
  try {
    finder_.emplace(site_.reactor, introduction, site_.worker.port(), [this](const SocketAddress& far) { claim(far); });
    finder_limit_.set(after(longest_search));
  } catch (const Error& error) {
    site_.log.info("relay: no ring to {}: {}", peer.str(), error.what());
    answer_program(Reason::resources);
  }
}

void Route::answer_program(Reason reason) {
  finder_.reset();
  sockets::local::give(socket_.get(), -1, bytes_of(reason));
}

// The socket may live on, in a process that has come by exec. That may yet read the ring, so `close`, which says how
// much was read, waits for it.
void Route::on_hang_up() {
  program_gone_ = true;
  watch_.set(0);
  if (page_ && !far_end_gone_ && page_->consumed != ring_.tail &&
      sockets::owner_of(introduction_->ends).unknown_because == Reason::none) {
    lingering_ = std::min<Duration>(2 * lingering_, 200ms);
    return timer_.set(after(lingering_));
  }
  if (far_id_ != 0) send({.kind = MessageKind::close});
  site_.erase(id_);
}

bool Route::poll() {
  std::uint32_t stage = RelayPage::offered;
  if (!offers_ || offer_is_out_ || offers_->stage != stage ||
      !offers_->stage.compare_exchange_strong(stage, RelayPage::claimed)) {
    return false;
  }
  offer_is_out_ = true;
  const std::size_t size = offers_->size;
  if (far_end_gone_ || size > offers_->piece.size()) {
    settle_offer(Verdict::gone);
  } else {
    send({.tcp_written = offers_->tcp_written, .kind = MessageKind::offer}, ConstSpan(offers_->piece).first(size));
  }
  return true;
}

void Route::set_sleeping(bool sleeping) {
  if (offers_) offers_->relay_sleeps = sleeping ? 1 : 0;
}

void Route::settle_offer(Verdict verdict) {
  if (!std::exchange(offer_is_out_, false)) return;
  offers_->verdict = verdict;
  offers_->stage = RelayPage::idle;
  if (offers_->program_sleeps != 0) wake_all(offers_->stage);
}

void Route::make_final() {
  if (!offers_) return;
  offers_->is_final = 1;
  wake_all(offers_->is_final);
}

// ---- The far relay

void Route::send(RelayMessage message, ConstSpan payload) {
  if (peer_.id() == 0 || far_end_gone_) return;
  message.to = far_id_;
  message.from = id_;
  if (page_) {
    message.consumed = page_->consumed;
    message.end_declared = page_->end_declared != 0 ? 1 : 0;
  }
  // A message that cannot leave must not be overtaken, so its failure ends the session.
  peer_.send_active(relay_handler, bytes_of(message), payload, {.copy = true})
      .then([peer = peer_](const Outcome& outcome) {
        if (outcome.error) peer.abort();
      });
}

void Route::claim(const SocketAddress& far_worker) {
  finder_.reset();
  try {
    peer_ = site_.worker.connect(far_worker.str());
  } catch (const Error& error) {
    site_.log.warn("relay: {}", error.what());
    return answer_program(Reason::unreachable);
  }
  const sockets::tcp::Ends far_ends = introduction_->ends.mirrored();
  send({.kind = MessageKind::claim}, bytes_of(far_ends));
  // The worker reports the departure only of a peer that has arrived.
  claim_delivery_ = peer_.flush();
  claim_delivery_.then([this](const Outcome& outcome) {
    if (outcome.error) on_far_relay_gone();
  });
}

bool Route::awaits_claim(const sockets::tcp::Ends& ends) const {
  return finder_ && introduction_->accepted != 0 && introduction_->ends.own == ends.own &&
         introduction_->ends.peer == ends.peer;
}

void Route::welcome(Peer peer, std::uint64_t far_id) {
  peer_ = peer;
  far_id_ = far_id;
  if (introduction_->accepted != 0) send({.kind = MessageKind::welcome});
  answer_program(Reason::none);
  site_.log.info("relay: {} is reached over {}", to_socket_address(introduction_->ends.peer, 0).str(), peer.link());
}

void Route::on_message(const RelayMessage& message, ConstSpan payload) {
  if (message.kind == MessageKind::welcome && far_id_ == 0 && message.from != 0) return welcome(peer_, message.from);
  if (far_id_ == 0 || message.from != far_id_ || far_end_gone_) return;
  if (offers_) {
    offers_->consumed = message.consumed;
    offers_->end_declared = message.end_declared;
  }
  switch (message.kind) {
    case MessageKind::offer: return send({.kind = MessageKind::verdict, .verdict = take_offer(message, payload)});
    case MessageKind::verdict: return settle_offer(std::min(message.verdict, Verdict::unknown));
    // The FIN has left, so the page already says all that a local peer would find in it.
    case MessageKind::inquiry: return send({.kind = MessageKind::explanation});
    case MessageKind::explanation: return make_final();
    case MessageKind::close:
      far_end_gone_ = true;
      settle_offer(Verdict::gone);
      return make_final();
    default: return;
  }
}

Verdict Route::take_offer(const RelayMessage& message, ConstSpan payload) {
  if (program_gone_ || payload.empty()) return Verdict::gone;
  if (!page_) return Verdict::shut;
  const iovec piece{const_cast<std::byte*>(payload.data()), payload.size()};
  sockets::Cursor from(&piece, 1);
  const std::atomic<std::uint64_t> tcp_written = message.tcp_written;
  return sockets::Outbound(*page_, ring_).push(from, payload.size(), tcp_written);
}

void Route::on_far_relay_gone() {
  if (std::exchange(far_end_gone_, true)) return;
  if (far_id_ == 0) {
    site_.log.info("relay: no ring to {}: {}", to_socket_address(introduction_->ends.peer, 0).str(), peer_.explain());
    return answer_program(Reason::unreachable);
  }
  settle_offer(Verdict::unknown);
  make_final();
}

}  // namespace weft::tool
