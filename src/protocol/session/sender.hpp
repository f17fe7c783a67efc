// Writes the first frame of each message: the whole of it, or an RTS whose stream follows at once against credit, or an
// RTS that waits for its CTS. It spends the conversation's credit, and takes ids. Every call needs the worker's guard.
#pragma once

#include "protocol/session/conversation.hpp"
#include "protocol/session/id_table.hpp"

namespace weft {

class Sender {
 public:
  Sender(Outbox& outbox, IdTable& ids, Counters& counters, RegionCache& regions, std::size_t eager_limit)
      : outbox_(outbox),
        counters_(counters),
        direct_limit_(std::min(max_inline, eager_limit)),
        eager_limit_(eager_limit),
        ids_(ids),
        regions_(regions) {}

  // The fast paths. Each sends a small message if it can go now; if not, nothing has happened.

  static constexpr std::size_t max_short = rings::line_payload - sizeof(FrameHeader);
  static_assert(max_short <= longest_short_copy);
  // One of up to `max_short` bytes, into the channel's ring, in the default conversation. It calls nothing while the
  // peer is awake. The session passes its own parts, which spares loading their addresses.
  [[gnu::always_inline]] bool send_short(Paths& paths, Outbox& outbox, Counters& counters, Conversation& main,
                                         Space space, std::uint64_t tag, ConstSpan payload) const {
    rings::RingWriter* const ring = paths.ring();
    std::uint64_t& credit = main.credit(space);
    if (payload.size() > direct_limit_ || ring == nullptr || !main.direct() || outbox.holds_back() ||
        credit < message_overhead + max_short || !ring->has_line()) [[unlikely]] {
      return false;
    }
    credit -= message_overhead + payload.size();
    ++counters.eager_sends;
    counters.bytes_sent += payload.size();
    const std::size_t size = sizeof(FrameHeader) + payload.size();
    outbox.count_framed(size);
    std::byte* const frame = ring->reserve_line();
    store(frame, FrameHeader{.type = FrameType::message, .flags = static_cast<std::uint8_t>(space), .value = tag});
    copy_short(frame + sizeof(FrameHeader), payload.data(), payload.size());
    if (ring->commit_line(size)) [[unlikely]] {
      paths.wake_reader();
    }
    return true;
  }

  // One of up to a frame, or of a few if the channel has a ring. `number` is the conversation's; a caller that knows it
  // to be 0 spares the test.
  [[gnu::always_inline]] bool send_now(Conversation& conversation, ConversationNumber number, Space space,
                                       std::uint64_t tag, const std::uint64_t* data, ConstSpan payload,
                                       ConstSpan header = {}, Push push = Push::first) {
    const std::size_t size = header.size() + payload.size();
    const std::uint64_t cost = message_overhead + size;
    std::uint64_t& credit = conversation.credit(space);
    if (!conversation.direct() || outbox_.holds_back() || cost > credit) return false;
    if (size > direct_limit_)
      return number == 0 && header.empty() && stream_now(conversation, space, tag, data, payload);
    const std::size_t before_header = sizeof(FrameHeader) + (data != nullptr ? sizeof *data : 0);
    const std::size_t before_payload = before_header + header.size();
    std::byte* const frame = outbox_.try_reserve(number, before_payload + payload.size());
    if (frame == nullptr) return false;
    const auto flags =
        static_cast<std::uint8_t>(static_cast<int>(space) | (data != nullptr ? message_flag::has_data : 0));
    store(frame, FrameHeader{.type = FrameType::message,
                             .flags = flags,
                             .aux = static_cast<std::uint16_t>(header.size()),
                             .value = tag});
    if (data != nullptr) store(frame + sizeof(FrameHeader), *data);
    copy_bytes(frame + before_header, header.data(), header.size());
    copy_bytes(frame + before_payload, payload.data(), payload.size());
    outbox_.commit(number, before_payload + payload.size(), push);
    credit -= cost;
    count(payload.size(), true);
    return true;
  }

  // Fills a fresh operation in. The envelope's header is not yet copied.
  static void prepare(Operation& operation, const Envelope& envelope, Pieces payload);
  // Starts a message, or returns false if it must wait for credit, an id or room.
  bool issue(Conversation& conversation, Operation& operation);
  // Whether a message that must wait for its receive could get no id.
  bool lacks_id(Conversation& conversation) const { return !ids_.has_free() || hoards_ids(conversation); }
  // Has `pack` write an active message straight into the channel. The caller has seen to credit for the largest.
  // Returns would_block if there is no room.
  Errc send_packed(Conversation& conversation, std::uint16_t handler, Packer pack, void* context);

 private:
  bool stream_now(Conversation& conversation, Space space, std::uint64_t tag, const std::uint64_t* data,
                  ConstSpan payload) noexcept;
  bool register_payload(Conversation& conversation, const Operation& operation);
  bool hoards_ids(Conversation& conversation) const;
  void count(std::size_t size, bool eager) {
    ++(eager ? counters_.eager_sends : counters_.rendezvous_sends);
    counters_.bytes_sent += size;
  }

  Outbox& outbox_;
  Counters& counters_;
  const std::size_t direct_limit_;
  const std::size_t eager_limit_;
  IdTable& ids_;
  RegionCache& regions_;
};

}  // namespace weft
