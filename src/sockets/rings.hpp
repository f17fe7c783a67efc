// The shared memory of one end of a connection, and the rules for when its two rings may be used.
//
// Every holder that has the library has the ledger and this end's page, so each can read what the ring holds. Only the
// one that met the peer, and its children, have the peer's page; the others write to TCP and never open the gate. After
// an exec, a holder asks the peer for it again.
//
// Any thread may call anything, except where a comment asks for the process's lock.
#pragma once

#include "sockets/ledger.hpp"
#include "sockets/relay_client.hpp"
#include "sockets/signals.hpp"

namespace weft::sockets {

class Rings {
 public:
  struct Totals {
    std::uint64_t sent_by_ring, sent_by_tcp, received_by_ring, received_by_tcp;
  };

  // ---- These need the process's lock.

  Rings() = default;
  Rings(const Rings&) = delete;
  Rings& operator=(const Rings&) = delete;
  ~Rings() { count_ -= page_ ? 1 : 0; }

  // How many the process has mapped. That includes those of a closed socket whose last call never returned.
  static std::size_t count() { return count_; }
  // Each direction begins with one hold, which settle_read() and settle_written() release.
  bool create(int socket);
  // Takes over those that an exec has passed on.
  bool adopt(PlainFd ledger, PlainFd page);
  bool give_page(int local_socket) const;
  bool take_peer_page(int file) { return peer_.map(file); }
  void request_peer_page() const { ++page_->page_requests; }
  bool open_relay(const HiddenFd& socket);
  void before_confinement() { relay_.fall_mute(); }
  // Whether the two files stay open through an exec.
  void let_inherit(bool inherit) const;
  // `socket`, the process's last descriptor of it, is about to be closed. The mappings stay, for calls that are under
  // way.
  void close(int socket);

  // ---- State

  Ledger& ledger() const { return *ledger_; }
  Inbound in() const { return {*page_, ledger_->in}; }
  bool is_linked() const { return peer_ || is_relayed(); }
  bool is_relayed() const { return relay_.page() != nullptr; }
  std::uint32_t peer_requests() const { return peer_ ? peer_->page_requests.load(std::memory_order_relaxed) : 0; }
  Totals totals() const;

  void settle_read(std::uint64_t bytes) const;
  void settle_written(std::uint64_t bytes) const;
  // Between these two, calls that the library does not see may use the socket.
  void lose_sight() const;
  void regain_sight() const;
  // Leaves those directions to the kernel for good. What the ring holds can still be read.
  void pin(Directions directions, Reason reason) const;
  // Just before shutdown().
  void end(Directions directions) const;
  // The kernel has dropped the connection, so what the ring holds goes too.
  void discard() const;
  // Gives up on the connection, at both ends.
  void reset(int socket, Reason reason) const;

  // ---- Reading

  // Opens the gate if it may, and says whether it is open. With no socket (-1) it cannot clear a doubt.
  bool invite(int socket) const;
  // Whether TCP has bytes, or may have. It need not know of a FIN.
  bool expects_tcp(int socket) const;
  void count_read(std::size_t bytes) const { page_->tcp_read += bytes; }
  // The kernel has reported the end of the stream. Returns the error that TCP would have reported in its place, or 0.
  int explain_end();
  // The kernel has failed a call with `error`.
  void note_failure(int error) const;
  // The same, where the call returns bytes instead. The kernel reports a failure once, so the next call must.
  void keep_failure(int error) const;
  int take_kept_failure() const { return ledger_->kept_error != 0 ? ledger_->kept_error.exchange(0) : 0; }

  // ---- Writing

  // Moves what it can of `from` into the peer's ring. It waits no longer than a few spins, or for a relay's answer.
  void write(int socket, Cursor& from, const Interruption& interruption);
  // Whether the peer is known to have read all that was written to TCP, so that there is room.
  bool tcp_is_drained() const { return peer_ && peer_->tcp_read == page_->tcp_written; }
  // A write to TCP is counted in full beforehand, and what the kernel did not take is taken back.
  void count_written(std::size_t bytes) const { page_->tcp_written += bytes; }
  void uncount_written(std::size_t bytes) const { page_->tcp_written -= bytes; }

 private:
  bool clear_doubts_in(int socket, Gate seen) const;
  bool clear_doubts_out(int socket) const;
  bool reader_lives(int socket) const;
  Verdict push(Cursor& from);
  Verdict push_patiently(Cursor& from, const Interruption& interruption);

  static inline constinit std::size_t count_ = 0;
  Shared<Ledger> ledger_;
  Shared<Page> page_;
  Shared<Page> peer_;
  RelayClient relay_;
  HiddenFd ledger_file_;
  HiddenFd page_file_;
};

}  // namespace weft::sockets
