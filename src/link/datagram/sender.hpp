// The sending half of a channel: it queues records, cuts the stream into packets, and repeats what was lost.
#pragma once

#include <deque>
#include <optional>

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

  // It gives up on a peer that has acknowledged nothing for `patience`.
  Sender(Store& store, Duration patience) : ring_(store), patience_(patience) {}
  // The peer keeps up to `window` bytes, and a packet carries up to `body`.
  void open(std::size_t window, std::size_t body);

  // As in Channel.
  std::byte* reserve(std::size_t size) {
    if (sizeof(Record) + size > room() || !ring_.cover(acked_, end_ + sizeof(Record) + size)) return nullptr;
    return ring_.at(end_) + sizeof(Record);
  }
  void commit(std::size_t size);
  bool write_bulk(StreamId stream, Cursor& source);

  std::size_t unsent() const { return end_ - sent_; }
  // Whether next() has something.
  bool ready() const;
  // What the packet with this number should carry, up to `most` bytes.
  std::optional<Slice> next(std::size_t most, std::uint64_t number, Time now);
  std::array<Span, 2> bytes(const Slice& slice) const { return ring_.pieces(slice.offset, slice.size); }

  // Takes the acknowledgement that every packet carries. False if it speaks of bytes that were never sent.
  bool acknowledge(const Packet& packet, std::uint64_t next_number, Time now);
  bool answered() const { return echo_ != 0; }

  // Starts the timeout, if anything is queued and it is not running.
  void await_answer(Time now);
  Time deadline() const { return deadline_; }
  enum class Remedy : std::uint8_t { resend, ping, give_up };
  // Call it when the deadline has come.
  Remedy expire(Time now);

 private:
  enum class State : std::uint8_t { flying, lost, arrived };
  struct Segment {
    std::uint64_t offset;
    std::uint64_t number;  // of the packet that carried it last,
    Time sent;             // and when
    std::uint32_t size;
    State state;
    bool repeated;

    std::uint64_t end() const { return offset + size; }
  };

  std::size_t room() const { return unsent() >= max_unsent_ ? 0 : window_ - (end_ - acked_); }
  Duration timeout() const;
  void set_state(Segment& segment, State state);
  Segment& next_lost(std::size_t most);
  void note_arrival(Segment& segment, Time now);
  void judge_gaps(const Packet& packet, std::uint64_t received, std::uint64_t echo, std::uint64_t next_number,
                  Time now);

  // Offsets in the stream: acked_ <= sent_ <= end_, and sent_ <= limit_.
  std::uint64_t acked_ = 0;
  std::uint64_t sent_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t limit_ = 0;
  std::size_t window_ = 0;
  std::size_t max_unsent_ = 0;
  Ring ring_;

  std::deque<Segment> segments_;  // from acked_ to sent_
  std::size_t flying_ = 0;
  std::size_t lost_ = 0;
  std::size_t arrivals_ = 0;    // counted during acknowledge()
  std::size_t first_lost_ = 0;  // no segment before this index is lost
  std::uint64_t echo_ = 0;
  bool forced_ = false;  // a timeout lets one packet pass the congestion window

  RoundTrip round_trip_;
  Congestion congestion_;
  Time deadline_ = never;
  unsigned backoff_ = 0;
  Duration patience_;
  Duration waited_{};  // the sum of the timeouts since the last answer; a pause of this process does not count
};

}  // namespace weft::datagram
