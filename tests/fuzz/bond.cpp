// What a bond reads on its rails. The fuzzer is the far end of each, and also has the bond write, lose rails and gain
// them.
#include "protocol/bond/bond.hpp"

#include "fuzz/targets.hpp"

namespace weft::fuzz {
namespace {

// Forgets what it is given. `sink` is null while no channel has it.
class LooseChannel final : public Channel {
 public:
  explicit LooseChannel(Sink*& sink) : sink_(sink) {}
  ~LooseChannel() override { sink_ = nullptr; }
  void start(Sink& sink, ControlSocket /*control*/) override { sink_ = &sink; }
  std::byte* reserve(std::size_t size) override {
    require(size != 0 && size <= max_frame, "a frame has a size that every channel carries");
    return (room_ = Buffer(size)).data();
  }
  void commit(std::size_t size, Push /*push*/) override { require(size <= room_.size(), "a commit fits"); }

 private:
  Sink*& sink_;
  Buffer room_;
};

class BondUser final : public Sink {
 public:
  bool on_frame(ConstSpan frame) override {
    require(!closed && !Buffer(frame.begin(), frame.end()).empty(), "frames are real, and come before on_closed()");
    return true;
  }
  Cursor& bulk_target(StreamId stream) override { return cursor_ = Cursor(landing_.data(), stream % 3 * 100); }
  bool on_bulk(StreamId /*stream*/, std::size_t size) override {
    require(!closed && size != 0, "bulk bytes are real, and come before on_closed()");
    return true;
  }
  void on_closed(std::string_view /*why*/) override { require(!std::exchange(closed, true), "a bond closes once"); }

  bool closed = false;

 private:
  Buffer landing_ = Buffer(200);
  Cursor cursor_;
};

}  // namespace

// The first byte says whether there is failover. Then each step is a byte that names a rail and an act, and a piece.
void bond(ConstSpan bytes) {
  Input input(bytes);
  const bool failover = input.byte() % 2 == 1;
  const Log log(Log::Level::off);
  Reactor reactor;
  Scheduler scheduler(reactor.sleep());
  BytePool pool;
  PathTable table(log, "the fuzzer", "tcp", failover);
  std::array<Sink*, 3> rails{};
  BondUser user;
  Bond bond({true, failover, 3, 1, 256 * 1024, forever}, table, scheduler, reactor, pool);
  RailId next_id = 0;
  const auto join = [&](std::size_t rail) {
    bond.add_rail(next_id++, table.at("tcp", std::to_string(rail)), std::make_unique<LooseChannel>(rails.at(rail)), {});
  };
  join(0);
  bond.start(user, {});

  const Buffer payload(40'000);
  while (!input.empty() && !user.closed) {
    const std::uint8_t step = input.byte();
    const std::size_t rail = (step >> 4) % rails.size();
    const Buffer piece = input.piece();
    Sink* const sink = rails.at(rail);
    Cursor source(payload.data(), payload.size());
    scheduler.begin_step();
    if (sink == nullptr) {
      join(rail);
    } else if (step % 8 <= 1 && !piece.empty()) {
      step % 8 == 0 ? sink->on_frame(piece) : sink->deliver_bulk(0, piece);
    } else if (step % 8 == 2) {
      Cursor& target = sink->bulk_target(0);
      const std::size_t size = std::min(target.left(), piece.size());
      target.copy_in(piece.data(), size);
      if (size != 0) sink->on_bulk(0, size);
    } else if (step % 8 == 3) {
      sink->on_closed("it was cut");
    } else if (step % 8 == 4) {
      while (source.left() != 0 && bond.write_bulk(1, source) == BulkResult::moved) continue;
    } else if (std::byte* const frame = bond.reserve(sizeof(FrameHeader))) {
      store(frame, FrameHeader{.type = FrameType::ping});
      bond.commit(sizeof(FrameHeader), Push::first);
    }
    scheduler.end_step();
  }
  bond.revoke();
}

}  // namespace weft::fuzz
