// The C API's requests and groups.
#include "base/scope_exit.hpp"
#include "front/c/callback.hpp"
#include "front/c/values.hpp"

using namespace weft;
using namespace weft::c;

namespace {

bool is_done(front::Request request) { return !request || request.outcome().done.load(std::memory_order_acquire); }

// The fast path of report(), for one that has succeeded. If it returns false, it has done nothing.
[[gnu::always_inline]] inline bool reported_success(const weft_request* given, weft_outcome* outcome) {
  const front::Request request = request_of(given);
  if (!request) return outcome == nullptr;
  if (!is_done(request) || request.outcome().error != no_error) return false;
  if (outcome == nullptr) return true;
  if (outcome->struct_size != sizeof *outcome) return false;
  *outcome = to_c(request.outcome());
  return true;
}

// Of one that is done. A failure's text is recorded.
weft_status status_of(front::Request request) {
  const Errc error = request.outcome().error;
  return error == no_error ? WEFT_OK : record_described(error, [&] { return request.explain(); });
}

// Lets `drive` work on a request that still runs, and then reports on it.
template <class F>
[[gnu::noinline]] weft_status report(const char* call, front::Request request, weft_outcome* outcome, F drive) {
  return guarded(call, [&]() -> weft_status {
    const Output output(outcome, "outcome");
    if (!request) return output.write({}), WEFT_OK;
    if (!is_done(request)) drive(request);
    if (!is_done(request)) return WEFT_WOULD_BLOCK;
    output.write(to_c(request.outcome()));
    return status_of(request);
  });
}

constexpr auto until_done = [](front::Request request) { request.wait(); };

[[gnu::noinline]] weft_status finish_slowly(weft_request* request, weft_outcome* outcome) {
  const ScopeExit release([&] { weft_request_release(request); });
  return report("weft_request_finish", request_of(request), outcome, until_done);
}

void call_request_callback(Callback<weft_request_callback>& callback, front::Outcome& ended) {
  const weft_outcome outcome = to_c(ended);
  status_of(front::Request(&ended));
  callback(&outcome);
}

std::vector<front::Request> members_of(weft_request* const* requests, std::size_t count) {
  required(requests, count, "requests");
  std::vector<front::Request> members(count);
  std::transform(requests, requests + count, members.begin(), request_of);
  return members;
}

weft_request* group_of(front::Posted posted) { return reinterpret_cast<weft_request*>(result_of(posted)); }

}  // namespace

bool weft_request_done(const weft_request* request) { return is_done(request_of(request)); }

weft_status weft_request_test(const weft_request* request, weft_outcome* outcome) {
  if (reported_success(request, outcome)) return WEFT_OK;
  return report(__func__, request_of(request), outcome, [](front::Request /*request*/) {});
}

weft_status weft_request_wait(weft_request* request, weft_outcome* outcome) {
  if (reported_success(request, outcome)) return WEFT_OK;
  return report(__func__, request_of(request), outcome, until_done);
}

weft_status weft_request_wait_for(weft_request* request, weft_duration limit, weft_outcome* outcome) {
  return report(__func__, request_of(request), outcome,
                [limit](front::Request running) { running.wait(deadline_after(Duration(limit))); });
}

weft_status weft_request_finish(weft_request* request, weft_outcome* outcome) {
  if (!reported_success(request, outcome)) return finish_slowly(request, outcome);
  if (request != nullptr) request_of(request).release();
  return WEFT_OK;
}

void weft_request_cancel(weft_request* request) {
  if (!is_done(request_of(request))) request_of(request).cancel();
}

weft_status weft_request_timeout(weft_request* request, weft_duration limit) {
  return guarded(__func__, [&] {
    if (!is_done(request_of(request))) request_of(request).cancel_after(Duration(limit));
  });
}

void weft_request_release(weft_request* request) {
  if (request != nullptr) request_of(request).release();
}

void weft_request_detach(weft_request* request) {
  if (request != nullptr) request_of(request).detach();
}

weft_status weft_request_then(weft_request* request, weft_request_callback callback, void* context, weft_drop drop) {
  return guarded(__func__, [&] {
    auto kept = Callback(callback, context, drop).kept("callback");
    request_of(required(request, "request")).on_done(callback_of<call_request_callback>(std::move(kept)));
  });
}

weft_status weft_worker_any_of(weft_worker* worker, weft_request* const* requests, size_t count, weft_request** group) {
  return giving(__func__, group, "group", [&] {
    if (count == 0) refuse("count", "is 0, so the group would wait for ever");
    return group_of(worker_of(worker).any_of(members_of(requests, count)));
  });
}

weft_status weft_worker_all_of(weft_worker* worker, weft_request* const* requests, size_t count, weft_request** group) {
  return giving(__func__, group, "group",
                [&] { return group_of(worker_of(worker).all_of(members_of(requests, count))); });
}
