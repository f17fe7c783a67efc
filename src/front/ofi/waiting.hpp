// What completion queues, counters and event queues share: each drives the engines that feed it, and sleeps on them.
#pragma once

#include <rdma/fi_eq.h>

#include <condition_variable>
#include <functional>
#include <optional>
#include <vector>

#include "core/engine.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

// Every call needs the mutex.
class Waitable {
 public:
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;

  // Either may be repeated.
  void attach(Engine& engine);
  void detach(Engine& engine);

  // fi_trywait: whether the descriptor will become readable when there is something to read.
  bool prepare_to_sleep();

 protected:
  Waitable(Mutex& mutex, fi_wait_obj kind);
  virtual ~Waitable() = default;

  void drive() {
    for (Engine* const engine : engines_) engine->progress();
  }
  // Call it whenever something was added.
  void notify() {
    if (armed_) [[unlikely]] {
      armed_ = false;
      interrupt();
    }
  }
  // Ends a sleep. Any thread, without the mutex.
  void interrupt() const {
    if (signal_) signal_->raise();
  }
  // Makes progress, with the mutex let go in between, until `done` holds. False if `timeout` milliseconds pass first.
  bool wait_until(const std::function<bool()>& done, int timeout);
  int wait_control(int command, void* argument);

 private:
  virtual void progress() = 0;
  virtual bool has_news() const = 0;

  int fd();
  void watch(int watched) const;
  void watch(Engine& engine) const;
  bool arm();
  void sleep(Time deadline);

  std::vector<Engine*> engines_;
  bool armed_ = false;
  bool has_sleeper_ = false;  // one thread sleeps on the descriptor, and the others behind it
  const fi_wait_obj kind_;
  Mutex& mutex_;
  std::condition_variable_any followers_;
  std::optional<Signal> signal_;  // if its kind has a descriptor
  Fd epoll_;                      // the signal and the engines; made when somebody first sleeps
};

// What an error entry's `err_data` points to, for either kind of queue. It goes to the caller's buffer if there is one;
// if not, `kept` lends it until the next error is read.
void hand_over(std::string data, std::string& kept, void*& buffer, std::size_t& size);
// fi_cq_strerror and fi_eq_strerror. `detail` is the text of an error entry, or null.
const char* error_text(int provider_errno, const char* detail, char* buffer, std::size_t room);

}  // namespace weft::provider
