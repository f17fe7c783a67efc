// Implements opening.hpp.
#include "front/cxx/opening.hpp"

#include "front/cxx/bridge.hpp"

namespace weft {
namespace {

struct Screening {
  front::Worker worker;
  Screen screen;
};

void call_screen(Screening& screening, front::Outcome& /*event*/) {
  std::optional<Applicant> waiting = screening.worker.next_applicant();
  if (!waiting) return;
  std::optional<std::string> refusal;
  try {
    Newcomer newcomer{ip_text(waiting->remote), std::move(waiting->process), {}};
    screening.screen(newcomer);
    if (!newcomer.refusal.empty()) refusal = std::move(newcomer.refusal);
  } catch (...) {
    screening.worker.decide(waiting->ticket, "it failed here");  // short enough to need no memory
    throw;
  }
  screening.worker.decide(waiting->ticket, std::move(refusal));
}

}  // namespace

front::Context open_shared_context(const Options& options) {
  return front::Context::open(options, *front::Owned(front::Registry::open(false)));
}

front::Worker open_worker_in(front::Context context, bool thread_safe, bool screens) {
  return context.open_worker({.thread_safe = thread_safe, .screens = screens, .warns_of_held = true, .explains = true});
}

front::Worker open_lone_worker(const Options& options, bool screens) {
  const front::Owned context(front::Context::open(options, *front::Owned(front::Registry::open(true))));
  return context->open_worker({.thread_safe = options.thread_safe,
                               .descriptor = true,
                               .screens = screens,
                               .warns_of_held = true,
                               .explains = true});
}

void start_screening(front::Worker worker, Screen screen) {
  if (!screen) return;
  auto screening = std::make_unique<Screening>(Screening{worker, std::move(screen)});
  worker.first_endpoint().on_applicant(callback_of<call_screen>(std::move(screening)));
}

}  // namespace weft
