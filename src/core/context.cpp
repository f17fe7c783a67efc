// Implements Context.
#include "core/context.hpp"

#include "core/worker.hpp"

namespace weft::core {

Context::Context(const Options& options, std::shared_ptr<Registry> registry)
    : settings_(options),
      log_(settings_.log()),
      registry_(std::move(registry)),
      generation_(fork_generation()),
      keeper_(settings_.duration("peer_timeout")) {
  allowed_links(settings_);  // so that a wrong name is refused here, and not by each worker
  port_ = listener_.emplace(settings_, log_, keeper_.reactor(), drops_).port();
  keeper_.start();
}

Context::~Context() { keeper_.stop(); }

void Context::add(Worker& worker) {
  const auto lock = keeper_.lock();
  Connector& connector = worker.connector();
  if (!listener_) fail(Errc::invalid_argument, "the context's port has closed, so it takes no more workers");
  listener_->add_worker(connector.contact(), connector.hello().multipath.token, connector.accept_queue());
  try {
    keeper_.add(worker);
  } catch (...) {
    listener_->remove_worker(connector.contact().worker);
    throw;
  }
}

OwnPort Context::open_port(Worker& worker, const Settings& settings) {
  OpenPort opened = weft::open_port(settings, log_);
  const auto lock = keeper_.lock();
  if (!listener_) fail(Errc::invalid_argument, "the context has stopped listening");
  return {listener_->add_port(worker.connector().contact().worker, std::move(opened.sockets)), opened.shared.bound};
}

void Context::close_port(OwnPort port) {
  const auto lock = keeper_.lock();
  if (listener_) listener_->remove_port(port.id);
}

void Context::stop_listening(Worker& worker) {
  const auto lock = keeper_.lock();
  const std::uint64_t id = worker.connector().contact().worker;
  // With failover, its peers must be able to come back, and would take a port that refuses for its death.
  if (listener_) settings_.flag("failover") ? listener_->admit_only_joiners(id) : listener_->remove_worker(id);
  close_port_if_unused();
}

void Context::remove(Worker& worker) {
  const auto lock = keeper_.lock();
  keeper_.remove(worker);
  if (listener_) listener_->remove_worker(worker.connector().contact().worker);
  close_port_if_unused();
}

void Context::seal() {
  const auto lock = keeper_.lock();
  sealed_ = true;
  close_port_if_unused();
}

void Context::close_port_if_unused() {
  if (sealed_ && listener_ && !listener_->has_workers()) listener_.reset();
}

}  // namespace weft::core
