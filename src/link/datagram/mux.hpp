// Makes a link of a wire: it finds the channel for each packet, and serves the channels that have work or a deadline.
// Neither it nor its channels make a system call of their own, and it is told the time.
#pragma once

#include <boost/intrusive/set.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <functional>
#include <memory>

#include "base/list.hpp"
#include "link/datagram/connection.hpp"
#include "link/datagram/wire.hpp"

namespace weft::datagram {

class Mux final : public Link, Inbox {
 public:
  Mux(const LinkContext& context, std::unique_ptr<Wire> wire, std::function<Time()> clock = Clock::now);

  std::unique_ptr<Channel> open(const HandshakeInfo& handshake) override;
  std::size_t poll() override;
  void arm() override;
  void disarm() override;
  std::string describe() const override { return wire_->describe(); }

  // When poll() must be called though nothing has arrived. It may be early.
  Time deadline() const { return agenda_.empty() ? never : agenda_.begin()->filed(); }

 private:
  friend class Connection;

  // What remains of a destroyed channel, in case its peer has not heard of that.
  struct Grave {
    std::uint64_t id;
    std::unique_ptr<Route> route;
    Buffer reset;

    void tell() const;
  };

  bool on_packets(Span bytes, std::size_t stride) override;
  void on_refused(ConstSpan packet) override;
  Connection* find(ConstSpan packet);
  void turn_away(ConstSpan packet);
  void bury(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset);

  void enlist(Connection& connection);
  void file(Connection& connection, Time when);
  std::size_t serve_enlisted(Time now);

  LinkContext context_;
  std::unique_ptr<Wire> wire_;
  std::function<Time()> clock_;
  Duration patience_;
  Store store_;
  std::unique_ptr<std::byte[]> train_;  // where packets are put together

  boost::unordered_flat_map<std::uint64_t, Connection*> connections_;  // by the id that their peers write
  List<Connection> enlisted_;                                          // those with something to deliver or send
  boost::intrusive::multiset<Connection, boost::intrusive::constant_time_size<false>> agenda_;

  std::deque<Grave> graves_;  // oldest first

  std::uint64_t round_ = 1;  // counts the polls
  bool polling_ = false;     // what a sink sends meanwhile leaves at the end of the poll
  bool armed_ = false;
  Timer alarm_;
  Time alarm_at_ = never;
};

}  // namespace weft::datagram
