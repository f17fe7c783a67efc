// The reliable channel to one peer. It owns a Sender, a Receiver and the Route, and builds and checks the packets. Its
// Mux decides when it runs.
#pragma once

#include <boost/intrusive/set_hook.hpp>
#include <memory>
#include <string_view>

#include "base/list.hpp"
#include "link/datagram/cipher.hpp"
#include "link/datagram/receiver.hpp"
#include "link/datagram/sender.hpp"
#include "link/datagram/wire.hpp"
#include "link/sweep.hpp"
#include "link/write_through.hpp"

namespace weft::datagram {

class Mux;

using DeadlineHook = boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

class Connection final : public Channel, public Hook<>, public Hook<Swept>, public DeadlineHook {
 public:
  Connection(Mux& mux, std::unique_ptr<Route> route, const HandshakeInfo& handshake, BlockPool& pool,
             Duration peer_timeout);
  ~Connection() override;

  Offer offer() override;
  void accept(Offer theirs) override;
  bool probe() override;
  void start(Sink& sink, ControlSocket control) override;
  std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size, Push push) override;
  void flush() override;
  bool merges_stream(std::size_t size, Push push) override;
  BulkResult write_bulk(StreamId stream, Cursor& source) override;
  void excuse_last() override { sender_.excuse_last(); }
  Headway headway() const noexcept override;
  std::string explain_silence() const noexcept override;

  // Sends a ping if nothing has been sent since the last call.
  void on_sweep();

  // ---- For the mux, inside its poll

  // False if the packet was dropped as altered, duplicated or out of bounds.
  bool receive(Span bytes, Time now);
  // ICMP reports that nothing listens at the peer's address.
  void on_refused();
  // Delivers, sends and handles timeouts. Returns how much it did, and schedules itself again if there is more.
  std::size_t progress(Time now);
  bool paused() const { return receiver_.status() == RecordReader::Status::paused; }

  // Its key in the mux's deadline queue; `never` if it is not queued. Setting it unlinks it from that queue.
  Time deadline() const { return deadline_; }
  void set_deadline(Time when);
  bool operator<(const Connection& other) const { return deadline_ < other.deadline_; }

 private:
  struct Ciphers {
    PacketCipher out;
    PacketCipher in;
  };

  std::size_t window() const;
  std::size_t overhead() const { return sizeof(Header) + (ciphers_ ? PacketCipher::tag_size : 0); }
  std::size_t max_body() const;
  void resume_delivery();
  void close(std::string_view why);
  void on_full();
  void on_timeout(Time now);
  void after_commit(Push push);

  std::size_t transmit(Time now, bool only_full);
  std::size_t send_batch(Time now, bool only_full);
  ConstSpan make_control(Kind kind, std::size_t padding = 0);
  bool send_control(Kind kind, std::size_t padding = 0);
  Header next_header(Kind kind);
  bool seal(Span packet);

  Mux& mux_;
  std::unique_ptr<Route> route_;
  Sink* sink_ = nullptr;  // from start() until on_closed()
  std::unique_ptr<Ciphers> ciphers_;
  std::uint64_t offered_id_;  // random; the id is derived from both ends' offers
  std::uint64_t id_ = 0;      // in incoming packets, from accept() on; outgoing ones carry id_ ^ 1
  std::uint64_t next_number_ = 1;
  Sender sender_;
  Receiver receiver_;
  ReplayFilter replays_;

  Time deadline_ = never;
  Time next_probe_{};
  SizeProbe size_probe_;
  std::uint16_t refused_probes_ = 0;  // rounds in a row in which this host sent nothing
  std::uint64_t number_at_sweep_ = 0;
  std::uint64_t resumed_in_poll_ = 0;  // the mux's poll count when delivery was last resumed
  WriteThrough<64> write_through_;
  std::string_view close_reason_;  // a string literal; empty while the connection is open
  bool dialled_;
  bool accepted_ = false;
  bool batching_ = false;  // batched frames are waiting for a poll
  bool ping_due_ = false;
  bool peer_gone_ = false;  // its end is known to have been destroyed
};

}  // namespace weft::datagram
