// weft::Request, translated onto core/front.hpp.
#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

void call_back(detail::Callback<const Outcome&>& callback, front::Outcome& outcome) {
  callback(detail::outcome_of(outcome));
}

constexpr CallbackType resume{
    [](front::Outcome& /*outcome*/, void* coroutine) { std::coroutine_handle<>::from_address(coroutine).resume(); }};

}  // namespace

void Request::release(detail::Result* result) noexcept { front::Request(result).release(); }

void Request::abandon(detail::Result* result) noexcept { front::Request(result).detach(); }

void Request::drive(detail::Result* result) { front::Request(result).wait(); }

void Request::drive_for(detail::Result* result, Duration limit) { front::Request(result).wait(deadline_after(limit)); }

void Request::raise(detail::Result* result) { fail(result->error, "{}", front::Request(result).explain()); }

void Request::cancel() noexcept {
  if (!done()) front::Request(result_).cancel();
}

Request Request::timeout(Duration limit) && {
  if (!done()) front::Request(result_).cancel_after(limit);
  return std::move(*this);
}

void Request::set_callback(std::unique_ptr<Callback> callback) {
  if (result_ == nullptr) {
    if (peer_.slot == nullptr) fail(Errc::invalid_argument, "then: the request is empty, so no worker could call back");
    result_ = &front::Peer(peer_).done(size_, static_cast<std::uint64_t>(tag_)).outcome();
  }
  front::Request(result_).on_done(callback_of<call_back>(std::move(callback)));
}

void Request::await_suspend(std::coroutine_handle<> coroutine) {
  front::Request(result_).on_done({&resume, coroutine.address()});
}

}  // namespace weft
