// The protocols, with no thread or socket: a peer's frames, in between operations of this end.
#include <list>

#include "core/dispatcher.hpp"
#include "core/endpoint.hpp"
#include "fuzz/targets.hpp"
#include "protocol/session/peer_table.hpp"
#include "protocol/session/receives.hpp"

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

// A worker's protocols, with one session. Either end may request conversations, and the operations go to the latest.
class LoneSession final : public PeerTable::Connector {
 public:
  LoneSession() {
    peers_.set_connector(this);
    session_.profile().features = feature_conversations;
    session_.open(std::make_unique<Drain>(sink_, full_), {});
    endpoint_.mailbox().set_message_handler(1, {&handler, this});
    endpoint_.mailbox().set_request_handler({&acceptor, this});
  }

  void run(Input input) {
    while (!input.empty()) {
      act(input);
      step([] {});
    }
    step([this] { sink_->on_closed("the input has ended"); });
    require(held_.empty(), "every operation finishes");
    close_region();
    require(!operations_.any_alive() && !resources_.arrivals.any_alive(), "no operation or message is left behind");
  }

  void dial(Session& /*session*/) override {}
  void forget(Session& /*session*/) override {}
  void forget_places(Session& /*session*/) override {}

 private:
  using Kind = Operation::Kind;

  // Each buffer is freed when its operation finishes, so that a sanitizer sees any later access.
  struct Held {
    Buffer buffer;
    Operation* operation = nullptr;
  };

  // A step of progress, in which the link does `deliver`.
  void step(const std::function<void()>& deliver) {
    resources_.scheduler.begin_step();
    deliver();
    for (int turns = 0; resources_.scheduler.end_step() != 0; ++turns) {
      require(turns < 10'000, "sending comes to rest");
      resources_.scheduler.begin_step();
    }
    while (operations_.any_due()) {
      const core::Dispatcher::Call call = dispatcher_.next();
      dispatcher_.run(call);
      dispatcher_.finish(call);
    }
    if (session_.main().ended()) endpoint_.close();
    std::erase_if(held_, [this](const Held& each) {
      if (!each.operation->finished()) return false;
      operations_.release(*each.operation);
      return true;
    });
  }

  void post(Operation& operation, std::size_t size, const std::function<void(Operation&, Pieces)>& call) {
    Buffer buffer(size);
    const iovec piece{buffer.data(), size};
    call(operation, {&piece, 1});
    if (operation.reported && !operation.finished()) return operations_.detach(operation);
    held_.push_back({std::move(buffer), &operation});
  }

  void cancel(Operation& operation) {
    if (operation.is_receive()) return cancel_receive(operation, Errc::cancelled);
    session_.completer().cancel(operation, Errc::cancelled);
  }

  void close_region() {
    if (region_ == nullptr) return;
    if (const auto cached = resources_.regions.remove(*region_)) peers_.withdraw(*cached);
    Registry::close(*std::exchange(region_, nullptr));
    memory_ = Buffer();
  }

  void act(Input& input) {
    const std::uint8_t step_byte = input.byte();
    if (step_byte % 16 < 2) {
      // A frame, to which step 1 adds as many zeros as fit.
      Buffer frame = input.piece();
      if (step_byte % 16 == 1) frame.resize(sizeof(FrameHeader) + max_inline);
      return step([&] { sink_->on_frame(frame); });
    }
    if (session_.main().ended()) return;
    constexpr std::size_t sizes[] = {0, 8, 9000, 20'000};
    const std::size_t size = sizes[step_byte >> 4 & 3];
    const auto variant = static_cast<std::uint8_t>(step_byte >> 6);
    Conversation& to = peers_.resolve(latest_);
    Submitter& submitter = session_.submitter();
    const Extent extent{0, size};
    const Notice notice;
    const weft::Target target{1, {&extent, 1}, variant == 1, variant == 2 ? &notice : nullptr};
    const Selector selector{Space::tagged, 1, variant == 1 ? ~0ULL : 0};
    Conversation* const from = variant == 2 ? &to : nullptr;
    constexpr Until levels[] = {Until::buffer_free, Until::delivered, Until::matched, Until::buffer_free};
    const SendOptions options{.until = levels[variant], .copy = variant == 3};
    const auto outbound = [&](Kind kind, std::size_t bytes, const auto& call) { post(to.make(kind), bytes, call); };
    switch (step_byte % 16) {
      case 2:
        return post(operations_.make(Kind::receive), size, [&](Operation& it, Pieces buffer) {
          it.set_buffers(buffer);
          endpoint_.post(it, selector, from);
        });
      case 3:
      case 4:
        return outbound(Kind::send, size, [&](Operation& it, Pieces payload) {
          submitter.send(to, it, {step_byte % 16 == 3 ? Space::tagged : Space::active, 1, options}, payload);
        });
      case 5:
        return outbound(Kind::put, size, [&](Operation& it, Pieces source) {
          submitter.put(to, it, target, source, PutMode::delivered);
        });
      case 6:
        return outbound(Kind::get, size, [&](Operation& it, Pieces buffer) { submitter.get(to, it, target, buffer); });
      case 7:
        return outbound(Kind::atomic, 8, [&](Operation& it, Pieces before) {
          submitter.atomic(to, it, target, {Opcode::add, WordType::u64, 1, &size, nullptr, before[0].iov_base});
        });
      case 8: return outbound(Kind::flush, 0, [&](Operation& it, Pieces) { submitter.flush(to, it); });
      case 9: return submitter.fence(to);
      case 10: return outbound(Kind::close, 0, [&](Operation& it, Pieces) { session_.closer().close(to, it); });
      case 11: return held_.empty() ? void() : cancel(*(variant == 0 ? held_.front() : held_.back()).operation);
      case 12: full_ = !full_; return;
      case 13:
        if (Arrival* const message = endpoint_.probe(selector, from, true)) message->inbox.discard(*message);
        return;
      case 14:
        if (variant == 0) endpoint_.mailbox().set_message_handler(2, {&handler, this});
        if (variant == 1 && session_.main().error() == no_error) {
          latest_ = session_.request(endpoint_.shared_mailbox(), {}).ref();
        }
        if (variant == 2) latest_ = session_.main().ref();
        if (variant == 3) session_.end(to, Errc::peer_closed, "it was aborted");
        return;
      default: return close_region();
    }
  }

  static void on_active(detail::Result& event, void* context) {
    auto& self = *static_cast<LoneSession*>(context);
    Arrival& message = *static_cast<Operation&>(event).event.message;
    const Buffer header(message.header().begin(), message.header().end());
    if (header.empty()) return;
    ++message.holders;
    self.post(self.operations_.make(Kind::receive), 100, [&](Operation& it, Pieces buffer) {
      it.set_buffers(buffer);
      it.match.matcher = &message.conversation.matcher();
      message.inbox.take(message, it);
    });
  }
  static void on_request(detail::Result& event, void* context) {
    auto& self = *static_cast<LoneSession*>(context);
    Conversation& offered = self.peers_.resolve(event.peer);
    if (offered.ended()) return;
    if (self.session_.numbered().private_data(offered).size() == 1) return self.session_.reject(offered, {});
    self.session_.numbered().accept(offered, self.endpoint_.shared_mailbox(), {});
    self.latest_ = event.peer;
  }
  static constexpr CallbackType handler{on_active};
  static constexpr CallbackType acceptor{on_request};

  bool full_ = false;
  Sink* sink_ = nullptr;
  const Settings settings_{
      Options{.settings = {{"log", "off"}, {"eager_limit", "12KiB"}, {"unexpected_limit", "64KiB"}}}};
  Reactor reactor_;
  Resources resources_{nullptr, settings_, reactor_, 0};
  Operations& operations_ = resources_.operations;
  core::Dispatcher dispatcher_{operations_};
  const std::shared_ptr<Registry> registry_ = std::make_shared<Registry>(true);
  core::Endpoint endpoint_{nullptr, operations_, registry_, nullptr};
  PeerTable peers_{resources_, endpoint_.shared_mailbox()};
  Session& session_ = peers_.add();
  PeerRef latest_ = session_.main().ref();
  Buffer memory_ = Buffer(10'000);
  LocalRegion* region_ =
      registry_->expose({reinterpret_cast<std::uintptr_t>(memory_.data()), memory_.size(), may_read | may_write}, false,
                        {.key = 1, .registrable = false});
  std::list<Held> held_;
};

}  // namespace

// Each step starts with a byte, whose low half says what to do: see act().
void frames(ConstSpan bytes) { LoneSession().run(Input(bytes)); }

}  // namespace weft::fuzz
