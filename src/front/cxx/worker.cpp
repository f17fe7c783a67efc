// Worker and Address.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

Rights rights_for(Access access) {
  if (access == Access::write) return may_write | no_atomics;
  return access == Access::read ? may_read : may_read | may_write;
}

[[noreturn]] void fail_moved_from() { fail(Errc::invalid_argument, "this Worker has been moved from"); }

Engine& checked(Engine* engine) {
  if (engine == nullptr) [[unlikely]] {
    fail_moved_from();
  }
  return *engine;
}

// Needs the guard.
Selector selector_for(Engine& engine, Tag tag, std::uint64_t ignore, detail::PeerRef from) {
  Selector selector{.tag = static_cast<std::uint64_t>(tag), .ignore = ignore};
  if (from.seat == nullptr) return selector;
  if (&from.seat->hub != &engine) fail(Errc::invalid_argument, "ReceiveOptions::from is a peer of another worker");
  selector.from = &engine.resolve(from);
  return selector;
}

[[gnu::noinline]] Operation* receive_slowly(Engine* engine, Tag tag, MutableBytes buffer, std::uint64_t ignore,
                                            const detail::PeerRef& from) {
  const iovec piece = piece_of(buffer);
  const Engine::Scope scope(checked(engine));
  return &engine->receive(selector_for(*engine, tag, ignore, from), {&piece, 1});
}

}  // namespace

std::string_view version() noexcept { return WEFT_VERSION; }

Address::Address(std::string_view text) : text_(Contact::parse(text).str()) {}

// The guard protects these. A callback runs without it, so one that is replaced meanwhile is kept until the next is.
struct [[gnu::visibility("hidden")]] Worker::Handlers {
  template <class Callback>
  struct Latest {
    const Callback* started = nullptr;
    std::unique_ptr<Callback> retired;

    // Returns what may now be destroyed, which must happen without the guard.
    std::unique_ptr<Callback> replace(std::unique_ptr<Callback>& place, std::unique_ptr<Callback> callback) {
      place.swap(callback);
      if (callback && callback.get() == started) retired.swap(callback);
      return callback;
    }
  };
  using MessageCallback = detail::Callback<const Message&>;
  using PeerCallback = detail::Callback<Peer, std::error_code>;

  static void deliver_message(Operation& event, void* context) {
    auto& self = *static_cast<Handlers*>(context);
    MessageCallback* handler = nullptr;
    {
      const Engine::Scope scope(Engine::of(event.hub));
      self.latest_message.started = handler = self.on_message[event.arrival->tag].get();
    }
    (*handler)(Message(*event.arrival));
  }

  static void deliver_peer(Operation& event, void* context) {
    auto& self = *static_cast<Handlers*>(context);
    PeerCallback* callback = nullptr;
    {
      const Engine::Scope scope(Engine::of(event.hub));
      self.latest_peer.started = callback = self.on_peer.get();
    }
    (*callback)(Peer(event.peer), code_of(event.error));
  }

  static constexpr CallbackType message_listener{deliver_message, nullptr};
  static constexpr CallbackType peer_listener{deliver_peer, nullptr};

  std::vector<std::unique_ptr<MessageCallback>> on_message;  // by handler id
  Latest<MessageCallback> latest_message;
  std::unique_ptr<PeerCallback> on_peer;
  Latest<PeerCallback> latest_peer;
};

Worker::Worker(Options options)  // NOLINT(performance-unnecessary-value-param): the public signature
    : engine_(nullptr), handlers_(std::make_unique<Handlers>()) {
  engine_ = new Engine(options);
  const Engine::Scope scope(*engine_);
  engine_->subscribe_active({&Handlers::message_listener, handlers_.get()});
}

Worker::Worker(Worker&& other) noexcept
    : engine_(std::exchange(other.engine_, nullptr)), handlers_(std::move(other.handlers_)) {}

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker taken(std::move(other));
  std::swap(engine_, taken.engine_);
  std::swap(handlers_, taken.handlers_);
  return *this;
}

Worker::~Worker() {
  // The handlers go first, while the peers that their captures may use are still valid. None can run any more.
  handlers_.reset();
  if (engine_ != nullptr) engine_->shut_down();
}

Address Worker::address() const { return Address(checked(engine_).contact().str()); }

Peer Worker::connect(const Address& address) { return connect(address.str()); }

Peer Worker::connect(std::string_view address) {
  const Contact contact = Contact::parse(address);
  const Engine::Scope scope(checked(engine_));
  return Peer(engine_->connect(contact).ref());
}

void Worker::stop_listening() {
  const Engine::Scope scope(checked(engine_));
  engine_->stop_listening();
}

Request Worker::flush() {
  const Engine::Scope scope(checked(engine_));
  return Request(&engine_->flush_all());
}

void Worker::set_peer_callback(std::unique_ptr<Handlers::PeerCallback> callback) {
  const Engine::Scope scope(checked(engine_));
  callback = handlers_->latest_peer.replace(handlers_->on_peer, std::move(callback));
  engine_->subscribe_peers({&Handlers::peer_listener, handlers_.get()});
}

void Worker::set_handler(HandlerId id, std::unique_ptr<Handlers::MessageCallback> handler) {
  const auto number = static_cast<std::uint16_t>(id);
  const Engine::Scope scope(checked(engine_));
  if (number >= handlers_->on_message.size()) handlers_->on_message.resize(number + 1U);
  // The parameter outlives the scope, so the former handler is destroyed without the guard.
  handler = handlers_->latest_message.replace(handlers_->on_message[number], std::move(handler));
  engine_->open_handler(number);
}

detail::Result* Worker::post_receive(Tag tag, MutableBytes buffer, const ReceiveOptions& options) {
  Engine* const engine = engine_;
  const auto fast = [&] {
    return engine->receive_now(Space::tagged, static_cast<std::uint64_t>(tag), options.ignore, options.from.ref_,
                               {buffer.data(), buffer.size()});
  };
  if (Operation* const receive = engine != nullptr ? engine->quickly(fast) : nullptr) return receive;
  return receive_slowly(engine, tag, buffer, options.ignore, options.from.ref_);
}

Request Worker::receive_vector(Tag tag, std::span<const MutableBytes> pieces, ReceiveOptions options) {
  const PieceList list = pieces_of(pieces);
  const Engine::Scope scope(checked(engine_));
  return Request(
      &engine_->receive(selector_for(*engine_, tag, options.ignore, options.from.ref_), {list.data(), list.size()}));
}

std::optional<Outcome> Worker::probe(Tag tag, ReceiveOptions options) {
  const Engine::Scope scope(checked(engine_));
  const Arrival* const message = engine_->probe(selector_for(*engine_, tag, options.ignore, options.from.ref_));
  return message != nullptr ? std::optional(outcome_of(*message)) : std::nullopt;
}

std::optional<Claim> Worker::claim(Tag tag, ReceiveOptions options) {
  const Engine::Scope scope(checked(engine_));
  Arrival* const message = engine_->claim(selector_for(*engine_, tag, options.ignore, options.from.ref_));
  return message != nullptr ? std::optional(Claim(message)) : std::nullopt;
}

Request Worker::arrival(Tag tag, ReceiveOptions options) {
  const Engine::Scope scope(checked(engine_));
  return Request(&engine_->watch(selector_for(*engine_, tag, options.ignore, options.from.ref_)));
}

Region Worker::expose(MutableBytes memory, Access access) {
  const Engine::Scope scope(checked(engine_));
  return Region(engine_->expose({reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(), rights_for(access)}));
}

Region Worker::expose_read_only(Bytes memory) {
  const Engine::Scope scope(checked(engine_));
  LocalRegion* const region =
      engine_->expose({reinterpret_cast<std::uintptr_t>(memory.data()), memory.size(), may_read});
  region->constant = true;
  return Region(region);
}

Region Worker::allocate(std::size_t size, Access access) {
  const Engine::Scope scope(checked(engine_));
  return Region(&engine_->allocate(size, rights_for(access)));
}

std::size_t Worker::progress() { return checked(engine_).progress(); }

std::size_t Worker::wait(Duration limit) { return checked(engine_).wait(limit == forever ? never : after(limit)); }

void Worker::wake() noexcept {
  if (engine_ != nullptr) engine_->wake();
}

int Worker::fd() const noexcept { return engine_ != nullptr && !engine_->inherited() ? engine_->fd() : -1; }

bool Worker::prepare_to_sleep() { return checked(engine_).prepare_to_sleep(); }

Counters Worker::counters() const {
  const Engine::Scope scope(checked(engine_));
  return engine_->counters();
}

}  // namespace weft
