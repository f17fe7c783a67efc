// A worker's start and end, and its links.
#include "core/engine.hpp"

#include <algorithm>

#include "connect/connector.hpp"
#include "core/keeper.hpp"

namespace weft {

Engine::Engine(const Options& options)
    : Hub(options),
      guard_(options.thread_safe),
      thread_safe_(options.thread_safe),
      outer_epoll_("epoll_create", [] { return epoll_create1(EPOLL_CLOEXEC); }) {
  for (const int inner : {reactor.fd(), reactor.owner_signal_.fd()}) {
    epoll_event event{.events = EPOLLIN, .data = {}};
    if (epoll_ctl(outer_epoll_.get(), EPOLL_CTL_ADD, inner, &event) != 0) fail_errno("epoll_ctl");
  }
  connector_ = std::make_unique<Connector>(*this);
  keeper_ = std::make_unique<Keeper>(*this);
}

Engine::~Engine() = default;

void Engine::shut_down() noexcept {
  if (inherited()) return;
  if (dispatcher_.load() == std::this_thread::get_id()) {
    log.warn("a worker is being destroyed by one of its own handlers or callbacks, which cannot work");
    std::terminate();
  }
  {
    const Scope scope(*this);
    connector_->stop_listening();
    begin_shutdown();
    all_parted_ = sessions_.empty();
  }
  await_parting();
  keeper_.reset();
  guard_.stay_locked();  // so that the last release goes through let_go()

  std::vector<Subscription> uncalled;
  {
    const Scope scope(*this);
    uncalled = end_shutdown();
    connector_.reset();
    polled_.clear();
    links_.clear();
  }
  // These may own requests, whose destructors take the guard.
  for (const Subscription& subscription : uncalled) subscription.drop();
  let_go([this] { closed_ = true; });
}

Session& Engine::connect(const Contact& contact) { return connector_->connect(contact); }

Session* Engine::find(std::uint64_t worker) const {
  Session* const session = connector_->find(worker);
  return session != nullptr ? session : former(worker);
}

void Engine::stop_listening() { connector_->stop_listening(); }

void Engine::dial(Session& session) { connector_->dial(session); }

void Engine::parted(Session& session) {
  connector_->forget(session);
  all_parted_ = sessions_.empty();
}

Link& Engine::link(const LinkType& type) {
  const auto found = std::ranges::find(links_, &type, &decltype(links_)::value_type::first);
  if (found != links_.end()) return *found->second;
  Link& made = *links_.emplace_back(&type, type.make({settings, log, reactor, drops_})).second;
  polled_.push_back(&made);
  return made;
}

// The system calls of a progress step.
std::size_t Engine::attend() {
  const std::size_t work = reactor.run();
  // A handshake takes several round trips, each of which would otherwise wait for the keeper to notice it.
  if (connector_->dialling()) reactor.ask_attention();
  return work;
}

}  // namespace weft
