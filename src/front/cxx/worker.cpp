// weft::Worker and weft::Address, translated onto core/front.hpp.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

[[noreturn]] void fail_moved_from() { fail(Errc::invalid_argument, "this Worker has been moved from"); }

template <class Handle>
Handle checked(void* raw) {
  if (raw == nullptr) [[unlikely]] {
    fail_moved_from();
  }
  return Handle(raw);
}

Selector selector_for(Tag tag, std::uint64_t ignore, detail::PeerRef from) {
  return {.tag = static_cast<std::uint64_t>(tag), .ignore = ignore, .from = from};
}

[[gnu::always_inline]] inline detail::Result* receive_now(void* endpoint, Tag tag, MutableBytes buffer,
                                                          const std::uint64_t& ignore, const detail::PeerRef& from) {
  if (endpoint == nullptr) return nullptr;
  const front::Request receive = front::Endpoint(endpoint).receive_now(
      Space::tagged, static_cast<std::uint64_t>(tag), ignore, from, {buffer.data(), buffer.size()}, false);
  return static_cast<detail::Result*>(receive.raw());
}

// A worker with a context of its own. It is the only user of that context's regions.
void* open_lone_worker(const Options& options) {
  const front::Owned context(front::Context::open(options, *front::Owned(front::Registry::open(true))));
  return context->open_worker({.thread_safe = options.thread_safe, .descriptor = true}).raw();
}

void call_handler(detail::Callback<const Message&>& handler, front::Outcome& event) {
  handler(Message(front::Request(&event).message().raw()));
}

void call_peer_callback(detail::Callback<Peer, std::error_code>& callback, front::Outcome& event) {
  callback(Peer(event.peer), code_of(event.error));
}

}  // namespace

std::string_view version() noexcept { return WEFT_VERSION; }

Address::Address(std::string_view text) : text_(Contact::parse(text).str()) {}

Worker::Worker(Options options)  // NOLINT(performance-unnecessary-value-param): the public signature
    : worker_(open_lone_worker(options)), endpoint_(front::Worker(worker_).first_endpoint().raw()) {}

Worker::Worker(Context& context)
    : worker_(context.open_worker()), endpoint_(front::Worker(worker_).first_endpoint().raw()) {}

Worker::Worker(Worker&& other) noexcept
    : worker_(std::exchange(other.worker_, nullptr)), endpoint_(std::exchange(other.endpoint_, nullptr)) {}

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker taken(std::move(other));
  std::swap(worker_, taken.worker_);
  std::swap(endpoint_, taken.endpoint_);
  return *this;
}

Worker::~Worker() {
  if (worker_ != nullptr) front::Worker(worker_).close();
}

Address Worker::address() const { return Address(checked<front::Worker>(worker_).contact().str()); }

Peer Worker::connect(const Address& address) { return connect(address.str()); }

Peer Worker::connect(std::string_view address) {
  const Contact contact = Contact::parse(address);
  return Peer(checked<front::Endpoint>(endpoint_).connect(contact).ref());
}

void Worker::stop_listening() { checked<front::Worker>(worker_).stop_listening(); }

Request Worker::flush() { return Request(result_of(checked<front::Worker>(worker_).flush())); }

void Worker::set_peer_callback(std::unique_ptr<detail::Callback<Peer, std::error_code>> callback) {
  checked<front::Endpoint>(endpoint_).on_peer(callback_of<call_peer_callback>(std::move(callback)));
}

void Worker::set_handler(HandlerId id, std::unique_ptr<detail::Callback<const Message&>> handler) {
  checked<front::Endpoint>(endpoint_).on_message(static_cast<std::uint16_t>(id),
                                                 callback_of<call_handler>(std::move(handler)));
}

// A receive from any peer has a copy of the fast path of its own, which needs fewer registers.
detail::Result* Worker::post_receive(Tag tag, MutableBytes buffer, const ReceiveOptions& options) {
  if (options.from.ref_.slot != nullptr) return receive_from(tag, buffer, options);
  detail::Result* const receive = receive_now(endpoint_, tag, buffer, options.ignore, {});
  return receive != nullptr ? receive : receive_slowly(tag, buffer, options);
}

[[gnu::noinline]] detail::Result* Worker::receive_from(Tag tag, MutableBytes buffer, const ReceiveOptions& options) {
  detail::Result* const receive = receive_now(endpoint_, tag, buffer, options.ignore, options.from.ref_);
  return receive != nullptr ? receive : receive_slowly(tag, buffer, options);
}

[[gnu::noinline]] detail::Result* Worker::receive_slowly(Tag tag, MutableBytes buffer, const ReceiveOptions& options) {
  const iovec piece = piece_of(buffer);
  const Selector selector = selector_for(tag, options.ignore, options.from.ref_);
  return result_of(checked<front::Endpoint>(endpoint_).receive(selector, {&piece, 1}));
}

Request Worker::receive_vector(Tag tag, std::span<const MutableBytes> pieces, ReceiveOptions options) {
  const PieceList list = pieces_of(pieces);
  const Selector selector = selector_for(tag, options.ignore, options.from.ref_);
  return Request(result_of(checked<front::Endpoint>(endpoint_).receive(selector, {list.data(), list.size()})));
}

std::optional<Outcome> Worker::probe(Tag tag, ReceiveOptions options) {
  const auto message = checked<front::Endpoint>(endpoint_).probe(selector_for(tag, options.ignore, options.from.ref_));
  return message ? std::optional(outcome_of(*message)) : std::nullopt;
}

std::optional<Claim> Worker::claim(Tag tag, ReceiveOptions options) {
  const auto message = checked<front::Endpoint>(endpoint_).claim(selector_for(tag, options.ignore, options.from.ref_));
  return message ? std::optional(Claim(message.raw())) : std::nullopt;
}

Request Worker::arrival(Tag tag, ReceiveOptions options) {
  const Selector selector = selector_for(tag, options.ignore, options.from.ref_);
  return Request(result_of(checked<front::Endpoint>(endpoint_).watch(selector)));
}

Region Worker::expose(MutableBytes memory, Access access) {
  return Region(checked<front::Worker>(worker_).expose(window_of(memory, access), false).raw());
}

Region Worker::expose_read_only(Bytes memory) {
  return Region(checked<front::Worker>(worker_).expose(window_of(memory, Access::read), true).raw());
}

Region Worker::allocate(std::size_t size, Access access) {
  return Region(checked<front::Worker>(worker_).allocate(size, rights_for(access)).raw());
}

std::size_t Worker::progress() { return checked<front::Worker>(worker_).progress(); }

std::size_t Worker::wait(Duration limit) {
  return checked<front::Worker>(worker_).wait(limit == forever ? never : after(limit));
}

void Worker::wake() noexcept {
  if (worker_ != nullptr) front::Worker(worker_).wake();
}

int Worker::fd() const noexcept { return worker_ != nullptr ? front::Worker(worker_).fd() : -1; }

bool Worker::prepare_to_sleep() { return checked<front::Worker>(worker_).prepare_to_sleep(); }

Counters Worker::counters() const { return checked<front::Worker>(worker_).counters(); }

}  // namespace weft
