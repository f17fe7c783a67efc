// Request, and the two ways of holding a message: Claim and Message.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

using Kind = Operation::Kind;
using OutcomeCallback = detail::Callback<const Outcome&>;

constexpr CallbackType call_back{
    .call =
        [](Operation& operation, void* context) {
          const std::unique_ptr<OutcomeCallback> callback(static_cast<OutcomeCallback*>(context));
          (*callback)(detail::outcome_of(operation));
        },
    .drop = [](void* context) { delete static_cast<OutcomeCallback*>(context); }};

constexpr CallbackType resume{
    .call = [](Operation&, void* context) { std::coroutine_handle<>::from_address(context).resume(); },
    .drop = nullptr};

void listen(Operation& operation, Subscription subscription) {
  Subscription replaced;
  {
    const Engine::Scope scope(Engine::of(operation.hub));
    replaced = operation.hub.listen(operation, subscription);
  }
  replaced.drop();
}

[[gnu::noinline]] void release_slowly(Operation& operation) noexcept {
  Subscription uncalled;
  Engine::of(operation.hub).let_go([&] { uncalled = operation.hub.release(operation); });
  uncalled.drop();
}

std::string_view call_name(Kind kind) {
  switch (kind) {
    case Kind::receive: return "receive from";
    case Kind::watch: return "arrival from";
    case Kind::send: return "send to";
    case Kind::put: return "put to";
    case Kind::get: return "get from";
    case Kind::atomic: return "atomic at";
    case Kind::close: return "close of";
    case Kind::writable: return "writable for";
    default: return "flush of";
  }
}

// Why an operation ended so, when its peer is not the reason.
std::string explain_failure(const Operation& operation) {
  const bool earlier =
      operation.kind == Kind::flush || operation.kind == Kind::flush_all || operation.kind == Kind::close;
  if (operation.error == Errc::cancelled) return "it was cancelled, or its peer or worker was closed";
  if (operation.error == Errc::timed_out && !earlier) return "its timeout ran out";
  if (earlier) return "its timeout ran out, or an earlier operation that nobody observed has failed";
  switch (operation.error) {
    case Errc::truncated: return fmt::format("the message has {} bytes, more than the buffer", operation.size);
    case Errc::access_denied: return "the key names no open region, or the region forbids this access";
    case Errc::out_of_range: return "the range lies outside the region, or the word is not aligned";
    case Errc::too_large:
      return fmt::format("a header holds at most {} bytes, and a list at most {} segments", max_inline, max_extents);
    case Errc::out_of_resources: return "the memory for copied sends is used up (WEFT_COPY_LIMIT)";
    case Errc::invalid_argument: return "the operation does not suit the word's type";
    default: return "the peer has gone";
  }
}

}  // namespace

void Request::release(detail::Result* result) noexcept {
  Operation& operation = operation_of(result);
  Engine& engine = Engine::of(operation.hub);
  if (!engine.quickly([&] { return engine.release_now(operation); })) release_slowly(operation);
}

void Request::abandon(detail::Result* result) noexcept {
  Operation& operation = operation_of(result);
  Engine::of(operation.hub).let_go([&] { operation.hub.abandon(operation); });
}

void Request::drive(detail::Result* result) {
  const Operation& operation = operation_of(result);
  Engine::of(operation.hub).wait_for(operation);
}

void Request::raise(detail::Result* result) {
  const Operation& operation = operation_of(result);
  const Engine::Scope scope(Engine::of(operation.hub));
  const Session* const session = operation.peer.seat != nullptr ? &operation.hub.resolve(operation.peer) : nullptr;
  const bool gone = session != nullptr && session->error() == operation.error;
  fail(operation.error, "{} {}: {}", call_name(operation.kind), session != nullptr ? session->profile.name : "any peer",
       gone ? session->cause() : explain_failure(operation));
}

void Request::cancel() noexcept {
  if (done()) return;
  Operation& operation = operation_of(result_);
  Engine::of(operation.hub).let_go([&] { operation.hub.cancel(operation); });
}

Request Request::timeout(Duration limit) && {
  if (!done()) {
    Operation& operation = operation_of(result_);
    const Engine::Scope scope(Engine::of(operation.hub));
    operation.hub.cancel_after(operation, limit);
  }
  return std::move(*this);
}

void Request::set_callback(std::unique_ptr<Callback> callback) {
  if (result_ == nullptr) {
    if (peer_.seat == nullptr) fail(Errc::invalid_argument, "then: the request is empty, so no worker could call back");
    const Engine::Scope scope(Engine::of(peer_.seat->hub));
    result_ = &peer_.seat->hub.finished_event(peer_);
    result_->size = size_;
    result_->tag = static_cast<std::uint64_t>(tag_);
  }
  listen(operation_of(result_), {&call_back, callback.release()});
}

void Request::await_suspend(std::coroutine_handle<> coroutine) {
  listen(operation_of(result_), {&resume, coroutine.address()});
}

Claim::Claim(Claim&& other) noexcept : arrival_(std::exchange(other.arrival_, nullptr)) {}

Claim& Claim::operator=(Claim&& other) noexcept {
  Claim taken(std::move(other));
  std::swap(arrival_, taken.arrival_);
  return *this;
}

Claim::~Claim() {
  if (arrival_ == nullptr) return;
  Hub& hub = arrival_->peer.seat->hub;
  Engine::of(hub).let_go([&] { hub.discard(*arrival_); });
}

Outcome Claim::info() const {
  if (arrival_ == nullptr) fail(Errc::invalid_argument, "this Claim has been moved from or received");
  return outcome_of(*arrival_);
}

Request Claim::receive(MutableBytes buffer) && {
  if (arrival_ == nullptr) fail(Errc::invalid_argument, "this Claim has been moved from or received");
  Hub& hub = arrival_->peer.seat->hub;
  const iovec piece = piece_of(buffer);
  const Engine::Scope scope(Engine::of(hub));
  return Request(&hub.receive(*std::exchange(arrival_, nullptr), {&piece, 1}));
}

Peer Message::peer() const noexcept { return Peer(arrival_->peer); }

std::span<const std::byte> Message::header() const noexcept { return arrival_->header(); }

std::size_t Message::size() const noexcept { return arrival_->size; }

std::span<const std::byte> Message::payload() const noexcept {
  return arrival_->size <= max_active_payload ? ConstSpan(arrival_->payload(), arrival_->size) : ConstSpan();
}

std::optional<std::uint64_t> Message::data() const noexcept { return outcome_of(*arrival_).data; }

Claim Message::claim() const {
  Hub& hub = arrival_->peer.seat->hub;
  const Engine::Scope scope(Engine::of(hub));
  hub.claim(*arrival_);
  return Claim(arrival_);
}

}  // namespace weft
