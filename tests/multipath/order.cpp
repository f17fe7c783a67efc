// The Resequencer by itself: whatever the rails do, the sink gets what was written, once and in order.
#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "protocol/bond/resequencer.hpp"
#include "protocol/frames.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

// Writes all that it gets into one run of bytes. Bulk bytes are mixed with their stream's id.
struct Transcript final : Sink {
  bool on_frame(ConstSpan frame) override {
    bytes.insert(bytes.end(), frame.begin(), frame.end());
    return true;
  }
  Cursor& bulk_target(StreamId /*stream*/) override { return target = Cursor(landing.data(), landing.size()); }
  bool on_bulk(StreamId stream, std::size_t size) override {
    for (const std::byte each : std::span(landing).first(size)) bytes.push_back(each ^ static_cast<std::byte>(stream));
    return true;
  }
  void on_closed(std::string_view /*why*/) override {}

  Data bytes;
  Data landing = Data(Record::largest);
  Cursor target;
};

struct Written {
  Position position;
  std::optional<StreamId> stream;
  Data bytes;
};

// What is on its way over one rail. It arrives in parts of any size, in either of the ways that links have.
struct Carrier {
  explicit Carrier(Resequencer& resequencer) : inlet(resequencer) {}

  void deliver_some(std::mt19937_64& random) {
    const Written& next = *queue.front();
    const ConstSpan rest = ConstSpan(next.bytes).subspan(done);
    if (!next.stream) {
      inlet.seek(next.position);
      inlet.on_frame(rest);
      return queue.pop_front();
    }
    // A piece may claim more than comes, and may be announced anew in the middle.
    if (done == 0 || random() % 4 == 0)
      inlet.begin_piece(next.position + done, *next.stream, rest.size() + (random() % 9));
    std::size_t size = 1 + (random() % rest.size());
    if (Cursor& target = inlet.bulk_target(); target.left() != 0 && random() % 2 == 0) {
      size = std::min(size, target.left());
      target.copy_in(rest.data(), size);
      inlet.on_bulk(size);
    } else {
      inlet.deliver_bulk(rest.first(size));
    }
    done = size == rest.size() ? 0 : done + size;
    if (done == 0) queue.pop_front();
  }

  Resequencer::Inlet inlet;
  std::deque<const Written*> queue;
  std::size_t done = 0;
};

TEST(Resequencing, GivesEachPositionOnceAndInOrder) {
  for (std::uint64_t seed = 0; seed < scaled(400); ++seed) {
    std::mt19937_64 random(seed);
    BytePool pool;
    Transcript got, expected;
    Resequencer resequencer(pool, mib, [](RailId) {});
    resequencer.start(got);
    std::deque<Carrier> rails;
    for (int i = 0; i < 4; ++i) rails.emplace_back(resequencer);

    std::deque<Written> all;
    Position head = 0;
    for (int i = 0; i < 60; ++i) {
      Written& next = all.emplace_back(Written{head, {}, pattern(1 + (random() % 300), random())});
      if (random() % 2 == 0) next.stream = random() % 3;
      if (!next.stream) next.bytes[0] = static_cast<std::byte>(FrameType::message);
      head += next.stream ? next.bytes.size() : span_of_frame(next.bytes.size());
      next.stream ? expected.deliver_bulk(*next.stream, next.bytes) : expected.on_frame(next.bytes);
      rails[random() % 3].queue.push_back(&next);
    }
    // The last rail replays at random, and dies at some point.
    for (int i = 0; i < 30; ++i) rails[3].queue.push_back(&all[random() % all.size()]);
    while (std::ranges::any_of(rails, [](const Carrier& each) { return !each.queue.empty(); })) {
      Carrier& rail = rails[random() % rails.size()];
      if (!rail.queue.empty()) rail.deliver_some(random);
      if (rails.size() == 4 && random() % 200 == 0) rails.pop_back();
    }
    ASSERT_EQ(resequencer.delivered(), head) << "seed " << seed;
    ASSERT_EQ(got.bytes, expected.bytes) << "seed " << seed;
  }
}

TEST(Resequencing, RefusesWhatNoPeerWithinTheRulesSends) {
  const Data frame = pattern(max_frame, 1);
  const auto breaks = [](const std::function<void(Resequencer::Inlet&)>& send) {
    BytePool pool;
    Transcript sink;
    Resequencer resequencer(pool, mib, [](RailId) {});
    resequencer.start(sink);
    Resequencer::Inlet inlet(resequencer);
    EXPECT_THROW(send(inlet), ProtocolError);
  };
  breaks([&](Resequencer::Inlet& inlet) { inlet.deliver_bulk(frame); });
  breaks([](Resequencer::Inlet& inlet) { inlet.seek(~Position{0}); });
  breaks([](Resequencer::Inlet& inlet) { inlet.begin_piece(0, 0, ~std::uint64_t{0}); });
  breaks([&](Resequencer::Inlet& inlet) {
    inlet.seek(1);
    for (std::size_t held = 0; held < 5 * mib; held += frame.size()) inlet.on_frame(frame);
  });
  breaks([&](Resequencer::Inlet& inlet) {
    inlet.seek(1);
    inlet.on_frame(frame);
    inlet.begin_piece(0, 0, 2);
    inlet.deliver_bulk(std::span(frame).first(2));
  });
}

}  // namespace
}  // namespace weft::test
