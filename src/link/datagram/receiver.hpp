// The receiving half of a channel: it puts the stream in order, cuts it into records, and says what has arrived.
#pragma once

#include <bitset>
#include <vector>

#include "base/clock.hpp"
#include "link/datagram/packet.hpp"
#include "link/datagram/ring.hpp"
#include "link/link.hpp"

namespace weft::datagram {

// Which of the latest packet numbers have been seen.
class ReplayFilter {
 public:
  // False for a number that came before, or is too old to tell. So no packet is old enough to be widened wrongly.
  bool admit(std::uint64_t number);

 private:
  std::uint64_t highest_ = 0;
  std::bitset<512> seen_{1};  // bit i stands for highest_ - i
};

// Turns the bytes of a stream into calls of a Sink. Only a frame that spans packets is copied.
class RecordReader {
 public:
  enum class Status : std::uint8_t { hungry, paused, broken };

  // Consumes the front of `bytes`: all of them if it is still hungry.
  Status feed(ConstSpan& bytes, Sink& sink);

 private:
  Record record_{};
  std::size_t left_ = 0;  // of that record's bytes
  Buffer frame_;          // its start
};

class Receiver {
 public:
  explicit Receiver(Store& store) : ring_(store) {}
  void open(std::size_t window) { window_ = window; }

  // Takes a data packet or a ping. With a sink, bytes that are next in line go to it straight from the packet.
  // False if they lie beyond the window.
  bool take(const Packet& packet, Sink* sink, Time now);
  bool has_backlog() const { return delivered_ != received_; }
  void deliver_backlog(Sink& sink, Time now);
  // While this is not `hungry`, nothing is delivered.
  RecordReader::Status status() const { return status_; }
  void resume();

  // When an acknowledgement must leave, on a packet of its own if need be.
  Time ack_due() const { return ack_due_; }
  // Writes the acknowledgement into a header. An ack's ranges go into `body`, and their size is returned.
  std::size_t stamp(Header& header, Span body);

 private:
  struct Island {
    std::uint64_t begin;
    std::uint64_t end;
  };

  void feed(ConstSpan bytes, Sink& sink);
  void keep(std::uint64_t begin, ConstSpan bytes);

  std::uint64_t delivered_ = 0;
  std::uint64_t received_ = 0;  // all before this has arrived; the ring has it from delivered_ on
  std::uint64_t echo_ = 0;
  std::size_t window_ = 0;
  Time ack_due_ = never;
  Ring ring_;
  std::vector<Island> islands_;  // what the ring has beyond received_: in order, and not touching
  RecordReader reader_;
  RecordReader::Status status_ = RecordReader::Status::hungry;
};

}  // namespace weft::datagram
