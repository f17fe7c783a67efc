// Turns a Wire into a Link. It owns the wire and the buffers that its connections share, passes each packet to its
// connection, and runs those that have work or a due deadline. All I/O goes through the wire and all time comes from
// the clock passed in, so tests can simulate both.
#pragma once

#include <boost/intrusive/set.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <memory>

#include "base/list.hpp"
#include "link/datagram/connection.hpp"
#include "link/datagram/time_wait.hpp"
#include "link/datagram/wire.hpp"

namespace weft::datagram {

class Mux final : public Link, PacketSink {
 public:
  Mux(const LinkContext& context, std::unique_ptr<Wire> wire, std::function<Time()> clock = Clock::now);

  std::unique_ptr<Channel> open(const HandshakeInfo& handshake) override;
  std::size_t poll() override;
  void arm() override;
  void disarm() override;
  std::string describe() const override { return wire_->describe(); }

  // When poll() must be called even if nothing has arrived. It may be early.
  Time deadline() const { return std::min(connections_deadline(), time_wait_.deadline()); }

  // ---- For its connections

  // Starts passing packets with this id to `connection`. False if the id is in use.
  bool add(std::uint64_t id, Connection& connection) { return connections_.emplace(id, &connection).second; }
  void remove(std::uint64_t id) { connections_.erase(id); }
  // Calls its on_sweep() from now on, if the wire needs keepalives.
  void keep_alive(Connection& connection) { sweep_.add(connection); }
  // Sends the reset of a destroyed connection, as TimeWait::add() does.
  void enter_time_wait(std::uint64_t id, std::unique_ptr<Route> route, ConstSpan reset, bool awaited);

  // These make a poll call the connection's progress(): as soon as possible, or no later than `when`.
  void schedule(Connection& connection);
  void schedule_at(Connection& connection, Time when);

  Time now() const { return clock_(); }
  bool polling() const { return polling_; }
  std::uint64_t poll_count() const { return poll_count_; }
  Reactor& reactor() const { return context_.reactor; }
  // PacketBatch::max_bytes of scratch space for building packets. Any connection may overwrite it.
  std::byte* send_buffer() const { return send_buffer_.get(); }

 private:
  Time connections_deadline() const { return deadlines_.empty() ? never : deadlines_.begin()->deadline(); }
  void wake_by(Time when);
  bool on_packets(Span bytes, std::size_t stride) override;
  void on_refused(ConstSpan packet) override;
  Connection* find(ConstSpan packet);
  void reject_unknown(ConstSpan packet);
  std::size_t run_scheduled(Time now);

  LinkContext context_;
  std::unique_ptr<Wire> wire_;
  std::function<Time()> clock_;
  Duration peer_timeout_;
  BlockPool pool_;
  std::unique_ptr<std::byte[]> send_buffer_;

  boost::unordered_flat_map<std::uint64_t, Connection*> connections_;  // by the id in incoming packets
  List<Connection> scheduled_;                                         // those with something to deliver or send
  boost::intrusive::multiset<Connection, boost::intrusive::constant_time_size<false>> deadlines_;

  TimeWait time_wait_;
  Sweep<Connection> sweep_;  // the only part that runs on the reactor's clock

  std::uint64_t poll_count_ = 1;
  bool polling_ = false;  // while true, sends are batched until the end of the poll
  bool armed_ = false;
  Timer timer_;
  Time timer_due_ = never;
};

}  // namespace weft::datagram
