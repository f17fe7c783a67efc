// What the C API does with a whole worker: its peers, its progress and its totals.
#include "front/c/callback.hpp"
#include "front/c/values.hpp"

using namespace weft;
using namespace weft::c;

namespace {

void call_peer_callback(Callback<weft_peer_callback>& callback, front::Outcome& event) {
  callback(to_c(event.peer), to_c(event.error));
}

// weft_worker_progress() has a copy of the fast path for a caller that does not count, which needs fewer registers.
[[gnu::noinline]] weft_status progress_and_count(weft_worker* worker, std::size_t* events) {
  return guarded("weft_worker_progress",
                 [&]() __attribute__((always_inline)) { *events = worker_of(worker).progress(); });
}

}  // namespace

weft_status weft_worker_connect(weft_worker* worker, const char* address, const weft_connect_options* options,
                                weft_peer* peer) {
  return giving(__func__, peer, "peer", [&] {
    const Duration retry_for(read_struct(options, "options").retry_for);
    return to_c(endpoint_of(worker).connect(Contact::parse(required(address, "address")), retry_for).ref());
  });
}

weft_status weft_worker_stop_listening(weft_worker* worker) {
  return guarded(__func__, [&] { worker_of(worker).stop_listening(); });
}

weft_status weft_worker_flush(weft_worker* worker, weft_request** request) {
  return posting(__func__, request, [&] { return worker_of(worker).flush(); });
}

weft_status weft_worker_on_peer(weft_worker* worker, weft_peer_callback callback, void* context, weft_drop drop) {
  return guarded(__func__, [&] {
    auto kept = Callback(callback, context, drop).kept("callback");
    endpoint_of(worker).on_peer(callback_of<call_peer_callback>(std::move(kept)));
  });
}

weft_status weft_worker_progress(weft_worker* worker, size_t* events) {
  if (events != nullptr) return progress_and_count(worker, events);
  return guarded(__func__, [&]() __attribute__((always_inline)) { worker_of(worker).progress(); });
}

weft_status weft_worker_wait(weft_worker* worker, weft_duration limit, size_t* events) {
  return guarded(__func__, [&] {
    const std::size_t count = worker_of(worker).wait(deadline_after(Duration(limit)));
    if (events != nullptr) *events = count;
  });
}

void weft_worker_wake(weft_worker* worker) {
  if (worker != nullptr) worker_of(worker).wake();
}

int weft_worker_fd(const weft_worker* worker) { return worker != nullptr ? worker_of(worker).fd() : -1; }

weft_status weft_worker_prepare_to_sleep(weft_worker* worker, bool* may_sleep) {
  return giving(__func__, may_sleep, "may_sleep", [&] { return worker_of(worker).prepare_to_sleep(); });
}

weft_status weft_worker_counters(const weft_worker* worker, weft_counters* counters) {
  return guarded(__func__, [&] { write_totals(counters, "counters", worker_of(worker).counters()); });
}

weft_status weft_worker_statistics(const weft_worker* worker, weft_statistics* statistics) {
  return guarded(__func__, [&] { write_totals(statistics, "statistics", worker_of(worker).statistics()); });
}
