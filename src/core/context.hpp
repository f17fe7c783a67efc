// What workers share: the settings, the log, a registry of regions, one listening port and one keeper thread.
// Every member is safe from any thread that holds no worker's guard. The small-message paths never come here.
#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "base/fork.hpp"
#include "connect/listener.hpp"
#include "core/keeper.hpp"
#include "core/worker_config.hpp"
#include "memory/registry.hpp"

namespace weft::core {

class Worker;

// Its workers share its ownership with whoever opened it.
class Context {
 public:
  // Throws Error.
  Context(const Options& options, std::shared_ptr<Registry> registry);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  const Settings& settings() const { return settings_; }
  const Log& log() const { return log_; }
  const std::shared_ptr<Registry>& registry() const { return registry_; }
  const SharedPort& port() const { return port_; }
  KeeperAlarm& keeper_alarm() { return keeper_.alarm(); }
  // Connections that were refused before they had reached a worker.
  std::uint64_t drops() const { return drops_; }
  // It belongs to the parent of this process, and nothing else here may be called.
  bool inherited() const { return generation_ != fork_generation(); }

  // From now on peers reach the worker, and the keeper looks after it. Throws Error.
  void add(Worker& worker);
  // Opens a further port, as `settings` say, which leads to that worker alone. Throws Error.
  OwnPort open_port(Worker& worker, const Settings& settings);
  void close_port(OwnPort port);
  void stop_listening(Worker& worker);
  // For one that has stopped listening. On return the keeper does not touch it again.
  void remove(Worker& worker);
  // There will be no more workers, so the port closes once none listens.
  void seal();

 private:
  void close_port_if_unused();

  const Settings settings_;
  const Log log_;
  const std::shared_ptr<Registry> registry_;
  const std::uint32_t generation_;
  std::atomic<std::uint64_t> drops_ = 0;
  Keeper keeper_;
  // These two need the keeper's lock.
  std::optional<Listener> listener_;
  bool sealed_ = false;
  SharedPort port_;
};

}  // namespace weft::core
