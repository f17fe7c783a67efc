// The protocols, with no thread or socket: a peer's frames, in between operations of this end.
#include <list>

#include "fuzz/targets.hpp"
#include "protocol/session.hpp"

namespace weft::fuzz {
namespace {

// Takes every frame, or while it is full none.
class Drain final : public Channel {
 public:
  Drain(Sink*& sink, const bool& full) : sink_(sink), full_(full) {}
  void start(Sink& sink, ControlSocket /*control*/) override { sink_ = &sink; }
  std::byte* reserve(std::size_t size) override {
    require(size != 0 && size <= max_frame, "a frame has a size that links carry");
    room_ = Buffer(size);
    return full_ ? nullptr : room_.data();
  }
  void commit(std::size_t size, Push /*push*/) override { require(size <= room_.size(), "a frame fits its room"); }
  bool can_share_files() const override { return true; }

 private:
  Sink*& sink_;
  const bool& full_;
  Buffer room_;
};

class LoneHub final : public Hub {
 public:
  LoneHub() : Hub({.settings = {{"log", "off"}, {"eager_limit", "12KiB"}, {"unexpected_limit", "64KiB"}}}) {
    session_.open(std::make_unique<Drain>(sink_, full_), {});
    subscribe_active({&handler, this});
    open_handler(1);
  }

  void run(Input input) {
    while (!input.empty()) {
      act(input);
      step([] {});
    }
    step([this] { sink_->on_closed("the input has ended"); });
    begin_shutdown();
    end_shutdown();
    require(held_.empty(), "every operation finishes");
    if (region_ != nullptr) close(*region_);
    require(!in_use(), "no operation or message is left behind");
  }

 private:
  // Each buffer is freed when its operation finishes, so that a sanitizer sees any later access.
  struct Held {
    Buffer buffer;
    Operation* operation = nullptr;
  };

  void dial(Session& /*session*/) override {}
  void parted(Session& /*session*/) override {}

  // A step of progress, in which the link does `deliver`.
  void step(const std::function<void()>& deliver) {
    stepping_ = true;
    deliver();
    for (int turns = 0; pump() != 0; ++turns) require(turns < 10'000, "sending comes to rest");
    stepping_ = false;
    while (!ready_.empty()) {
      Operation& operation = ready_.front();
      const Subscription subscription = start_running(operation);
      subscription.listener->call(operation, subscription.context);
      ran(operation);
    }
    if (session_.state() == Session::State::ended) begin_shutdown();
    std::erase_if(held_, [this](const Held& each) {
      if (each.operation->stage != Operation::Stage::finished) return false;
      release(*each.operation);
      return true;
    });
  }

  void post(std::size_t size, const std::function<Operation*(Pieces)>& call) {
    Buffer buffer(size);
    const iovec piece{buffer.data(), size};
    if (Operation* const operation = call({&piece, 1})) held_.push_back({std::move(buffer), operation});
  }

  void act(Input& input) {
    const std::uint8_t step_byte = input.byte();
    if (step_byte % 16 < 2) {
      // A frame, to which step 1 adds as many zeros as fit.
      Buffer frame = input.piece();
      if (step_byte % 16 == 1) frame.resize(sizeof(FrameHeader) + max_inline);
      return step([&] { sink_->on_frame(frame); });
    }
    if (shutting_down_) return;
    constexpr std::size_t sizes[] = {0, 8, 9000, 20'000};
    const std::size_t size = sizes[step_byte >> 4 & 3];
    const auto variant = static_cast<std::uint8_t>(step_byte >> 6);
    const Extent extent{0, size};
    const Notice notice;
    const weft::Target target{1, {&extent, 1}, variant == 1, variant == 2 ? &notice : nullptr};
    const Selector selector{Space::tagged, 1, variant == 1 ? ~0ULL : 0, variant == 2 ? &session_ : nullptr};
    const SendOptions options{.until = static_cast<Until>(variant % 3), .copy = variant == 3};
    switch (step_byte % 16) {
      case 2: return post(size, [&](Pieces to) { return &receive(selector, to); });
      case 3: return post(size, [&](Pieces from) { return session_.send({Space::tagged, 1, options}, from); });
      case 4: return post(size, [&](Pieces from) { return session_.send({Space::active, 1, options}, from); });
      case 5: return post(size, [&](Pieces from) { return session_.put(target, from, PutMode::delivered); });
      case 6: return post(size, [&](Pieces to) { return session_.get(target, to); });
      case 7:
        return post(8, [&](Pieces to) {
          return session_.atomic(1, variant == 1, 0, {Opcode::add, WordType::u64, 1, &size, nullptr, to[0].iov_base});
        });
      case 8: return post(0, [&](Pieces) { return session_.flush(); });
      case 9: return session_.fence();
      case 10: return post(0, [&](Pieces) { return session_.close(); });
      case 11: return held_.empty() ? void() : cancel(*(variant == 0 ? held_.front() : held_.back()).operation);
      case 12: full_ = !full_; return;
      case 13:
        if (Arrival* const message = claim(selector)) discard(*message);
        return;
      case 14: return open_handler(2);
      default:
        if (region_ != nullptr) close(*std::exchange(region_, nullptr));
        memory_ = Buffer();
    }
  }

  static void on_active(Operation& event, void* context) {
    auto& self = *static_cast<LoneHub*>(context);
    Arrival& message = *event.arrival;
    const Buffer header(message.header().begin(), message.header().end());
    if (header.empty()) return;
    self.claim(message);
    self.post(100, [&](Pieces to) { return &self.receive(message, to); });
  }
  static constexpr CallbackType handler{on_active};

  bool full_ = false;
  Sink* sink_ = nullptr;
  Session& session_ = add_session();
  Buffer memory_ = Buffer(10'000);
  LocalRegion* region_ =
      expose({reinterpret_cast<std::uintptr_t>(memory_.data()), memory_.size(), may_read | may_write}, 1);
  std::list<Held> held_;
};

}  // namespace

// Each step starts with a byte, whose low half says what to do: see act().
void frames(ConstSpan bytes) { LoneHub().run(Input(bytes)); }

}  // namespace weft::fuzz
