// The inline and template parts of <weft/weft.hpp>: an operation that finishes at once costs one library call.
#pragma once

#include <memory>
#include <utility>

#include "weft/weft.hpp"

namespace weft {

namespace detail {

inline Outcome outcome_of(const Result& result) noexcept {
  return {.error = result.error == Errc{} ? std::error_code() : make_error_code(result.error),
          .size = result.size,
          .tag = Tag{result.tag},
          .data = result.has_data ? std::optional(result.data) : std::nullopt,
          .peer = Peer(result.peer)};
}

}  // namespace detail

inline Request::Request(Request&& other) noexcept
    : result_(std::exchange(other.result_, nullptr)), peer_(other.peer_), size_(other.size_), tag_(other.tag_) {}

inline Request& Request::operator=(Request&& other) noexcept {
  detail::Result* const taken = std::exchange(other.result_, nullptr);
  peer_ = other.peer_;
  size_ = other.size_;
  tag_ = other.tag_;
  if (detail::Result* const dropped = std::exchange(result_, taken)) release(dropped);
  return *this;
}

inline Request::~Request() {
  if (result_ != nullptr) release(result_);
}

inline bool Request::done() const noexcept {
  return result_ == nullptr || result_->done.load(std::memory_order_acquire);
}

inline Outcome Request::outcome() const noexcept {
  if (result_ != nullptr) return detail::outcome_of(*result_);
  return {.error = {}, .size = size_, .tag = tag_, .data = {}, .peer = Peer(peer_)};
}

inline Outcome Request::wait() {
  if (!done()) drive(result_);
  return outcome();
}

inline Outcome Request::get() {
  if (!done()) drive(result_);
  if (result_ != nullptr && result_->error != Errc{}) raise(result_);
  return outcome();
}

inline std::optional<Outcome> Request::wait_for(Duration limit) {
  if (!done()) drive_for(result_, limit);
  return done() ? std::optional(outcome()) : std::nullopt;
}

inline Outcome Request::await_resume() { return outcome(); }

inline void Request::detach() && {
  if (result_ != nullptr) abandon(std::exchange(result_, nullptr));
}

template <std::invocable<const Outcome&> F>
void Request::then(F callback) & {
  set_callback(std::make_unique<detail::CallbackOf<F, const Outcome&>>(std::move(callback)));
}

template <std::invocable<const Outcome&> F>
void Request::then(F callback) && {
  then(std::move(callback));
  std::move(*this).detach();
}

inline Request Peer::send(Tag tag, Bytes payload, SendOptions options) const {
  if (options.until != Until::buffer_free || options.data || options.copy) {
    return send_vector(tag, {&payload, 1}, options);
  }
  return Request(post_plain(ref_, tag, payload), ref_, payload.size(), tag);
}

template <std::invocable<std::span<std::byte>> F>
std::error_code Peer::try_send_packed(HandlerId handler, F pack) const {
  const Packer packer = [](void* erased, std::span<std::byte> buffer) {
    return static_cast<std::size_t>((*static_cast<F*>(erased))(buffer));
  };
  return try_pack(handler, packer, &pack);
}

template <Word T>
Request Peer::atomic(AtomicOp op, const RemoteKey& key, std::uint64_t offset, std::type_identity_t<T> operand,
                     T* before) const {
  return post_atomic(op, detail::word_type<T>(), key, offset, &operand, nullptr, before);
}

template <Word T>
Request Peer::compare_exchange(const RemoteKey& key, std::uint64_t offset, std::type_identity_t<T> expected,
                               std::type_identity_t<T> desired, T* before) const {
  return post_atomic(std::nullopt, detail::word_type<T>(), key, offset, &desired, &expected, before);
}

// The size tells the library which fields the program was built with.
inline Statistics Peer::statistics() const {
  Statistics all;
  read_statistics(&all, sizeof all);
  return all;
}

inline Statistics Worker::statistics() const {
  Statistics all;
  read_statistics(&all, sizeof all);
  return all;
}

inline Request Worker::receive(Tag tag, MutableBytes buffer, ReceiveOptions options) {
  if (options.from.ref_.slot == nullptr) return Request(post_receive_from_any(endpoint_, tag, buffer, options.ignore));
  return Request(post_receive(tag, buffer, options));
}

template <std::invocable<Peer, std::error_code> F>
void Worker::on_peer(F callback) {
  set_peer_callback(std::make_unique<detail::CallbackOf<F, Peer, std::error_code>>(std::move(callback)));
}

template <std::invocable<const Message&> F>
void Worker::on_message(HandlerId id, F handler) {
  set_handler(id, std::make_unique<detail::CallbackOf<F, const Message&>>(std::move(handler)));
}

template <std::invocable<const Message&> F>
void Worker::on_unknown_message(F handler) {
  set_default_handler(std::make_unique<detail::CallbackOf<F, const Message&>>(std::move(handler)));
}

}  // namespace weft
