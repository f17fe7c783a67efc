// One peer's channel over a wire: a Sender and a Receiver, and the packets that carry both.
#pragma once

#include <boost/intrusive/set_hook.hpp>
#include <memory>
#include <string_view>

#include "base/list.hpp"
#include "link/datagram/receiver.hpp"
#include "link/datagram/seal.hpp"
#include "link/datagram/sender.hpp"
#include "link/datagram/wire.hpp"

namespace weft::datagram {

class Mux;

using AgendaHook = boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

class Connection final : public Channel, public Hook<>, public AgendaHook {
 public:
  Connection(Mux& mux, std::unique_ptr<Route> route, const HandshakeInfo& handshake);
  ~Connection() override;

  Offer offer() override;
  void accept(Offer theirs) override;
  bool probe() override;
  void start(Sink& sink, ControlSocket control) override;
  std::byte* reserve(std::size_t size) override;
  void commit(std::size_t size, Push push) override;
  void flush() override;
  BulkResult write_bulk(StreamId stream, Cursor& source) override;

  // The rest is for the mux, inside its poll.
  // False if the packet was dropped as altered, repeated or out of bounds.
  bool receive(Span bytes, Time now);
  void refused();
  // Delivers, sends and does what is due. Returns how much it did, and enlists itself again if it could do more.
  std::size_t serve(Time now);
  bool paused() const { return receiver_.status() == RecordReader::Status::paused; }

  // Its place in the mux's agenda; `never` while it has none. refile() takes it out.
  Time filed() const { return filed_; }
  void refile(Time when);
  bool operator<(const Connection& other) const { return filed_ < other.filed_; }

 private:
  struct Seals {
    Seal out;
    Seal in;
  };

  std::size_t window() const;
  std::size_t overhead() const { return sizeof(Header) + (seals_ ? Seal::tag_size : 0); }
  std::size_t max_body() const;
  void begin_round();
  void end(std::string_view why);
  void queued(Push push);

  std::size_t transmit(Time now, bool only_full);
  std::size_t send_train(Time now, bool only_full);
  ConstSpan make_control(Kind kind, std::size_t padding = 0);
  bool send_control(Kind kind, std::size_t padding = 0);
  Header next_header(Kind kind);
  bool seal(Span packet);

  Mux& mux_;
  std::unique_ptr<Route> route_;
  Sink* sink_ = nullptr;  // from start() until on_closed()
  std::unique_ptr<Seals> seals_;
  std::uint64_t id_;  // this end's half of it, until accept()
  std::uint64_t next_number_ = 1;
  Sender sender_;
  Receiver receiver_;
  ReplayFilter replays_;

  Time filed_ = never;
  Time next_probe_{};
  std::uint64_t delivered_in_ = 0;  // the mux's round in which the sink was last called,
  std::uint64_t pushed_in_ = 0;     // and the one after which a frame last left at once
  unsigned through_ = 0;            // so many more frames of a burst leave at once
  std::string_view ending_;         // why the channel is over; a literal
  bool dialled_;
  bool accepted_ = false;
  bool holding_ = false;  // frames wait for a poll
  bool ping_due_ = false;
};

}  // namespace weft::datagram
