// A program's side of relay_page.hpp, for one connection. A forked child may go on using it.
#pragma once

#include "sockets/hidden_fd.hpp"
#include "sockets/relay_page.hpp"
#include "sockets/shared.hpp"

namespace weft::sockets {

// Empty unless the relay that `weft run` has started is still there.
PlainFd dial_relay();

class RelayClient {
 public:
  // Hands the relay both pages over `socket`, which it keeps. These two need the process's lock.
  bool open(const HiddenFd& socket, const HiddenFd& own_page);
  void close() { socket_.close(); }

  const RelayPage* page() const { return page_.get(); }

  // As Outbound::push(), but it waits, for up to the setting `sockets_timeout`.
  Verdict push(Cursor& from, std::size_t size, const std::atomic<std::uint64_t>& tcp_written);
  // After a FIN: waits as long for the page to become final.
  void await_final();
  // The process is about to be confined. An await_final() that begins later makes no system call, and one that is
  // under way stops making them after its present nap.
  void fall_mute();

 private:
  // Returns false if the relay has ended.
  bool wake();
  Verdict await_verdict();
  void spin_until_final() const;

  HiddenFd socket_;
  Shared<RelayPage> page_;
};

}  // namespace weft::sockets
