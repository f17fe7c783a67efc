// One TCP socket, as this process holds it: under any number of descriptors, from socket() or accept() to the last
// close(). It decides when to get rings, and keeps them true through fork and exec.
//
// Any thread may call anything, except where a comment asks for the process's lock.
#pragma once

#include "sockets/early_use.hpp"
#include "sockets/rendezvous.hpp"
#include "sockets/table.hpp"
#include "sockets/watch.hpp"

namespace weft::sockets {

class Connection {
 public:
  static constexpr Kind kind = Kind::connection;
  // How a new program gets the socket.
  enum class Heir : std::uint8_t { this_process, child };

  explicit Connection(bool accepted);

  // Null until it is upgraded or forked.
  Rings* rings() { return has_rings_.load(std::memory_order_acquire) ? &rings_ : nullptr; }
  // For a caller that knows that it has them.
  Rings& its_rings() { return rings_; }
  // It has no rings, and will never have.
  bool is_dormant() const { return dormant_because_.load(std::memory_order_relaxed) != Reason::none; }
  bool is_closed() const { return closed_; }
  std::span<Watch> watches() { return watches_; }

  // Each read and write calls this first. Now and then it looks for the peer. A large write counts as several, as it
  // does for its reader.
  void count_call(int fd, std::size_t written = 0) {
    const std::uint64_t calls = calls_.load(std::memory_order_relaxed) + 1 + std::min<std::size_t>(written >> 16, 16);
    calls_.store(calls, std::memory_order_relaxed);  // a lost update does no harm
    if (calls > next_look_.load(std::memory_order_relaxed)) [[unlikely]] {
      look(fd);
    }
  }
  // A read or write that did without the ring calls this. The peer may have lost this end's page in an exec.
  void mind_requests() {
    if (rings_.peer_requests() != requests_served_.load(std::memory_order_relaxed)) [[unlikely]] {
      serve_request();
    }
  }
  // Looks now, if the setting `sockets_after` is 0.
  void hurry(int fd);

  // Keeps the gate shut, also if the rings are yet to come. `bytes` is what the holder has read from TCP.
  Hold hold();
  void release(Hold hold, std::size_t bytes = 0);
  // Brackets a write while there are no rings. If the first fails, there are.
  bool enter_early_write() { return early_writes_.enter(); }
  void leave_early_write(std::size_t bytes);

  // The gate of a non-blocking socket is opened only once the library has seen how the program waits for it: by one of
  // the calls that it wraps, or by reading again and again.
  void note_wait() {
    if (!waits_are_seen()) empty_reads_.store(enough_empty_reads, std::memory_order_relaxed);
  }
  void note_read(bool found_nothing);
  // As Rings::invite().
  bool invite(int fd);

  void pin(Directions directions, Reason reason);
  void end(Directions directions);
  // The socket is leaving the library's sight for good. If the ring holds bytes, they would be missed, so it is reset.
  void abandon(int fd, Reason reason);

  // ---- These need the process's lock.

  void add_descriptor(int fd);
  // It must still be open.
  void remove_descriptor(int fd);
  // Logs its share of bytes by ring, once.
  void report(int fd);
  static void report_short_ones();

  // These may be called more than once for one fork. The child then adds its descriptors again.
  void before_fork(int fd);
  void in_forked_child();
  bool is_inherited() const { return inherited_; }

  // Just before an exec or a spawn that leaves `fd` open, and afterwards, if the caller is still there.
  void bequeath(int fd, Heir heir, bool heir_has_library);
  void take_back();
  bool adopt(PlainFd ledger, PlainFd page);

  // This thread has put the socket under descriptor `as` for a child, where the table cannot show it.
  void note_escape(int as);
  // That descriptor, or -1.
  int escape() const;
  void forget_escape();

 private:
  static constexpr unsigned enough_empty_reads = 64;

  bool waits_are_seen() const { return empty_reads_.load(std::memory_order_relaxed) >= enough_empty_reads; }
  void look(int fd);
  Reason try_to_meet(int fd);
  void serve_request();
  void log_share(int fd);
  Reason make_rings(int fd);
  void publish_rings();
  void stop_looking();
  void set_unseen(bool unseen);

  std::atomic<bool> has_rings_ = false;
  std::atomic<Reason> dormant_because_ = process::forks != 0 ? Reason::forked : Reason::none;
  std::atomic<bool> closed_ = false;
  std::atomic<unsigned> empty_reads_ = 0;  // in a row
  std::atomic<std::uint64_t> calls_ = 0;
  std::atomic<std::uint64_t> next_look_;
  std::atomic<std::uint32_t> requests_served_ = 0;
  Rings rings_;
  EarlyUse early_reads_;
  EarlyUse early_writes_;
  std::array<Watch, 4> watches_;

  // The rest needs the process's lock.
  static inline constinit std::uint64_t made_ = 0;
  static inline constinit std::uint64_t short_ones_ = 0;
  std::uint64_t serial_ = ++made_;
  Rendezvous rendezvous_;
  Reason waiting_because_ = Reason::too_short;  // for the log, while it has not met its peer
  unsigned pages_given_again_ = 0;
  unsigned looks_ = 0;
  Nanoseconds first_look_at_{};
  std::optional<tcp::Ends> ends_;
  unsigned descriptors_ = 0;
  unsigned standard_descriptors_ = 0;  // 0, 1 and 2, which stdio may use unseen
  bool unseen_ = false;                // this process has called lose_sight(), or would have
  bool inherited_ = false;
  bool adopted_ = false;                   // it came through an exec
  std::uint8_t ended_ = 0;                 // Directions that were shut down before there were rings
  std::uint64_t calls_reported_ = 0;       // or made by the parent
  const void* escaped_through_ = nullptr;  // names a thread
  pid_t escaped_in_ = 0;
  int escaped_as_ = -1;
};

}  // namespace weft::sockets
