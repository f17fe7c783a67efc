// The sending half of a connection. It queues records, splits the byte stream into packets, and retransmits lost ones.
// It owns the bytes that are not yet acknowledged, and does no I/O.
#pragma once

#include <boost/circular_buffer.hpp>
#include <optional>

#include "link/datagram/black_hole.hpp"
#include "link/datagram/congestion.hpp"
#include "link/datagram/packet.hpp"
#include "link/datagram/ring.hpp"
#include "link/link.hpp"

namespace weft::datagram {

class Sender {
 public:
  // The body of one packet.
  struct Slice {
    std::uint64_t offset;
    std::size_t size;
    bool urgent;
  };

  // It gives up on a peer that has acknowledged nothing for `peer_timeout`, unless all that it lacks is excused.
  Sender(BlockPool& pool, Duration peer_timeout) : ring_(pool), peer_timeout_(peer_timeout) {}
  // `window` is the peer's receive window, and `body` the largest payload of a packet.
  void open(std::size_t window, std::size_t body);

  // As in Channel.
  std::byte* reserve(std::size_t size) {
    if (sizeof(Record) + size > room() || !ring_.cover(acked_, end_ + sizeof(Record) + size)) return nullptr;
    return ring_.at(end_) + sizeof(Record);
  }
  void commit(std::size_t size);
  bool write_bulk(StreamId stream, Cursor& source);
  void excuse_last() { awaited_ = awaited_before_last_; }

  std::size_t unsent() const { return end_ - sent_; }
  // Whether all that was committed has been acknowledged.
  bool empty() const { return acked_ == end_; }
  // All but `received`.
  Headway headway() const { return {.written = end_, .acknowledged = acked_, .retransmissions = retransmissions_}; }
  // Whether next() has something.
  bool ready() const;
  // What the packet with this number should carry, up to `most` bytes.
  std::optional<Slice> next(std::size_t max_size, std::uint64_t number, Time now);
  std::array<Span, 2> bytes(const Slice& slice) const { return ring_.pieces(slice.offset, slice.size); }

  // Processes the acknowledgement that every packet carries. False if it covers bytes or packets that were never sent.
  bool on_ack(const Packet& packet, std::uint64_t next_number, Time now);
  std::uint64_t largest_acked() const { return largest_acked_; }

  // Starts the retransmission timer, if there is unacknowledged data and it is not running.
  void start_timer(Time now);
  Time deadline() const { return deadline_; }
  // Starts it even with no data, so that the peer must answer a ping within the peer timeout.
  void demand_ack(Time now);
  // A ping follows the retransmission, if there is one.
  enum class TimeoutAction : std::uint8_t { resend, ping, give_up };
  // Call it when the deadline has come. `overhead` is what a packet adds to its body.
  TimeoutAction on_timeout(Time now, std::uint64_t next_number, std::size_t overhead);

  // The longest packet that is not known to vanish on the path.
  std::size_t mtu() const { return black_hole_.mtu(); }
  bool suspects_black_hole() const { return black_hole_.suspects(acked_); }

 private:
  enum class State : std::uint8_t { in_flight, lost, acked };
  struct Segment {
    std::uint64_t offset;
    std::uint64_t number;  // of the last packet that carried it
    Time sent;             // when that packet was sent
    std::uint32_t size;
    State state;
    bool retransmitted;

    std::uint64_t end() const { return offset + size; }
  };

  std::size_t room() const { return unsent() >= max_unsent_ ? 0 : window_ - (end_ - acked_); }
  bool all_excused() const { return !empty() && acked_ >= awaited_; }
  void append_up_to(std::uint64_t end);
  Duration timeout() const;
  void make_room_for_segment();
  void set_state(Segment& segment, State state);
  Segment& next_lost(std::size_t max_size);
  void mark_acked(Segment& segment, Time now);
  void detect_losses(const Packet& packet, std::uint64_t received, std::uint64_t echo, std::uint64_t next_number,
                     Time now);

  // Offsets in the stream: acked_ <= sent_ <= end_. The peer's flow control keeps sent_ <= limit_.
  std::uint64_t acked_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t limit_ = 0;
  std::uint64_t awaited_ = 0;  // the end of the last record that is not excused
  std::uint64_t awaited_before_last_ = 0;
  std::size_t window_ = 0;
  std::size_t max_unsent_ = 0;
  Ring ring_;

  boost::circular_buffer<Segment> segments_;  // from acked_ to sent_
  std::size_t in_flight_ = 0;
  std::size_t lost_ = 0;
  std::size_t newly_acked_ = 0;  // counted during acknowledge()
  std::size_t first_lost_ = 0;   // no segment before this index is lost
  std::uint64_t largest_acked_ = 0;
  bool probe_due_ = false;  // after a timeout, one packet may exceed the congestion window

  RttEstimator rtt_;
  CongestionControl congestion_;
  Time deadline_ = never;
  unsigned backoff_ = 0;
  Duration peer_timeout_;
  Duration waited_{};  // sum of the timeouts since the last ack, so time spent suspended does not count
  std::uint64_t retransmissions_ = 0;
  BlackHoleDetector black_hole_;
};

}  // namespace weft::datagram
