// One connection in the relay. It passes its program's offers to the far relay, and writes the far program's into its
// program's ring: see sockets/relay_page.hpp. It trusts neither the program's pages nor the far relay's messages.
#pragma once

#include "base/log.hpp"
#include "base/selection.hpp"
#include "relay/finder.hpp"
#include "sockets/reason.hpp"
#include "sockets/shared.hpp"
#include "weft/weft.hpp"

namespace weft::tool {

class Route {
 public:
  // What all routes share.
  struct Site {
    bool is_in_subnets(const SocketAddress& address) const;

    Reactor& reactor;
    Worker& worker;
    const Selection& subnets;
    Log log;
    std::function<void(std::uint64_t id)> erase;
  };

  // `socket` leads to a program. If that never introduces a connection, the route only keeps the relay running.
  Route(const Site& site, std::uint64_t id, sockets::PlainFd socket);

  // Returns whether there was an offer to pass on.
  bool poll();
  void set_sleeping(bool sleeping);

  bool awaits_claim(const sockets::tcp::Ends& ends) const;
  void welcome(Peer peer, std::uint64_t far_id);
  bool leads_to(Peer peer) const { return peer_ == peer; }
  void on_message(const RelayMessage& message, ConstSpan payload);
  void on_far_relay_gone();

 private:
  void read_socket();
  void look_for_fin();
  void introduce(const sockets::Introduction& introduction);
  void claim(const SocketAddress& far_worker);
  void answer_program(sockets::Reason reason);
  void on_hang_up();
  void send(RelayMessage message, ConstSpan payload = {});
  sockets::Verdict take_offer(const RelayMessage& message, ConstSpan payload);
  void settle_offer(sockets::Verdict verdict);
  void make_final();

  const Site& site_;
  std::uint64_t id_;
  sockets::PlainFd socket_;
  Watch watch_;
  Timer timer_;
  Timer finder_limit_;
  Timer next_look_;
  Duration lingering_ = 1ms;
  std::optional<sockets::Introduction> introduction_;
  std::optional<Finder> finder_;
  Peer peer_;
  Request claim_delivery_;
  std::uint64_t far_id_ = 0;  // 0 until the relays have met
  sockets::Shared<sockets::Page> page_;
  sockets::Shared<sockets::RelayPage> offers_;
  sockets::Outbound::State ring_{};
  bool offer_is_out_ = false;
  bool has_inquired_ = false;
  bool program_gone_ = false;
  bool far_end_gone_ = false;
};

}  // namespace weft::tool
