// The receiving half of a connection. It reorders the byte stream, splits it into records for the Sink, and fills in
// acknowledgements. It owns the bytes that are not yet delivered, and does no I/O.
#pragma once

#include <bitset>
#include <vector>

#include "base/clock.hpp"
#include "link/datagram/packet.hpp"
#include "link/datagram/ring.hpp"
#include "link/link.hpp"

namespace weft::datagram {

// A sliding anti-replay window over packet numbers, as in IPsec.
class ReplayFilter {
 public:
  // False for a duplicate, or a number that is older than the window. That also keeps out packets so old that widen()
  // would misread their offsets.
  bool admit(std::uint64_t number);
  bool empty() const { return highest_ == 0; }

 private:
  std::uint64_t highest_ = 0;
  std::bitset<512> seen_{1};  // bit i stands for highest_ - i
};

// Turns the bytes of a stream into calls of a Sink. Only a frame that spans packets is copied.
class RecordReader {
 public:
  enum class Status : std::uint8_t { ready, paused, malformed, out_of_memory };  // the last two are final

  // Consumes the front of `bytes`; all of them if it returns `ready`.
  Status feed(ConstSpan& bytes, Sink& sink);

 private:
  Record record_{};
  std::size_t left_ = 0;  // bytes of record_ still to come
  Buffer frame_;          // the part so far of a frame that spans packets
};

class Receiver {
 public:
  explicit Receiver(BlockPool& pool) : ring_(pool) {}
  void open(std::size_t window) { window_ = window; }

  // Handles a data packet or a ping. If there is a sink, in-order bytes are delivered straight from the packet. False
  // if they lie beyond the window.
  bool on_packet(const Packet& packet, Sink* sink, Time now);
  std::uint64_t received() const { return received_; }
  bool has_backlog() const { return delivered_ != received_; }
  void deliver_backlog(Sink& sink, Time now);
  // Nothing is delivered unless this is `ready`.
  RecordReader::Status status() const { return status_; }
  void resume();

  // When an ack must be sent, in a packet of its own if there is no data to carry it.
  Time ack_due() const { return ack_due_; }
  // Writes the acknowledgement into a header. An ack's ranges go into `body`, and their size is returned.
  std::size_t write_ack(Header& header, Span body);

 private:
  struct Interval {
    std::uint64_t begin;
    std::uint64_t end;
  };

  void feed(ConstSpan bytes, Sink& sink);
  void buffer(std::uint64_t begin, ConstSpan bytes);

  std::uint64_t delivered_ = 0;
  std::uint64_t received_ = 0;  // all before this has arrived; the ring has it from delivered_ on
  std::uint64_t largest_received_ = 0;
  std::size_t window_ = 0;
  Time ack_due_ = never;
  Ring ring_;
  std::vector<Interval> out_of_order_;  // buffered beyond received_; sorted, with gaps between them
  RecordReader reader_;
  RecordReader::Status status_ = RecordReader::Status::ready;
};

}  // namespace weft::datagram
