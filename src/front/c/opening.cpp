// How the C API's contexts and workers start and end, and where they are reached.
#include "front/cxx/opening.hpp"

#include "front/c/callback.hpp"
#include "front/c/values.hpp"

using namespace weft;
using namespace weft::c;

namespace {

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

Options options_of(const weft_options* given) {
  const weft_options known = read_struct(given, "options");
  Options options{.listen = text_or_empty(known.listen),
                  .links = text_or_empty(known.links),
                  .secret = text_or_empty(known.secret),
                  .encrypt = unless_default<bool>(known.encrypt, WEFT_YES, "options->encrypt"),
                  .thread_safe = known.thread_safe};
  if (known.peer_timeout != 0) options.peer_timeout = Duration(known.peer_timeout);
  for (const weft_setting& each : list_of<weft_setting>(known.settings, known.setting_count, "options->settings")) {
    options.settings[required(each.name, "options->settings[].name")] =
        required(each.value, "options->settings[].value");
  }
  return options;
}

Screen screen_of(const weft_worker_options* own) {
  const weft_worker_options known = known_fields(own, "own");
  Callback given(known.screen, known.screen_context, known.screen_drop);
  refuse_unknown_fields(own, "own");
  if (!given) return {};
  return [screen = std::shared_ptr(std::move(given).kept("own->screen"))](Newcomer& newcomer) {
    const weft_newcomer asking{sizeof asking, newcomer.ip.c_str(), newcomer.process.c_str()};
    // An empty refusal would admit it.
    if (const char* const reason = (*screen)(&asking)) newcomer.refusal = *reason != '\0' ? reason : "no reason given";
  };
}

// `open` is told whether the worker screens. The screen comes first, so that it is dropped whatever else is wrong.
template <class F>
weft_status open_screened(const char* call, const weft_worker_options* own, weft_worker** worker, F open) {
  if (worker != nullptr) *worker = nullptr;
  return guarded(call, [&] {
    Screen screen = screen_of(own);
    required(worker, "worker");
    const front::Worker opened = open(screen != nullptr);
    try {
      start_screening(opened, std::move(screen));
    } catch (...) {
      opened.close();
      throw;
    }
    *worker = static_cast<weft_worker*>(opened.raw());
  });
}

}  // namespace

weft_status weft_context_open(const weft_options* options, weft_context** context) {
  return giving(__func__, context, "context", [&] {
    const Options all = options_of(options);
    return reinterpret_cast<weft_context*>(new SharedContext{front::Owned(open_shared_context(all)), all.thread_safe});
  });
}

void weft_context_close(weft_context* context) { delete reinterpret_cast<SharedContext*>(context); }

weft_status weft_context_address(const weft_context* context, char** address) {
  return giving(__func__, address, "address", [&] { return allocated_text(context_of(context).contact().str()); });
}

weft_status weft_context_port(const weft_context* context, uint16_t* port) {
  return giving(__func__, port, "port", [&] { return context_of(context).port(); });
}

weft_status weft_worker_open(const weft_options* options, const weft_worker_options* own, weft_worker** worker) {
  return open_screened(__func__, own, worker,
                       [&](bool screens) { return open_lone_worker(options_of(options), screens); });
}

weft_status weft_worker_open_in(weft_context* context, const weft_worker_options* own, weft_worker** worker) {
  return open_screened(__func__, own, worker, [&](bool screens) {
    return open_worker_in(context_of(context), shared_of(context).thread_safe, screens);
  });
}

weft_status weft_worker_close(weft_worker* worker) {
  if (worker == nullptr) return WEFT_OK;
  return guarded(__func__, [&] {
    if (worker_of(worker).calling_back()) refuse("worker", "cannot be closed by one of its own callbacks");
    worker_of(worker).close();
  });
}

weft_status weft_worker_address(const weft_worker* worker, char** address) {
  return giving(__func__, address, "address", [&] { return allocated_text(worker_of(worker).contact().str()); });
}

weft_status weft_worker_port(const weft_worker* worker, uint16_t* port) {
  return giving(__func__, port, "port", [&] { return worker_of(worker).port(); });
}

weft_status weft_address_check(const char* address) {
  return guarded(__func__, [&] { Contact::parse(required(address, "address")); });
}
