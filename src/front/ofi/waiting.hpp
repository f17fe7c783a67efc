// What completion queues, counters and event queues share: a wait set of the workers that feed each, in libfabric's
// terms. The core does the spinning and the sleeping.
#pragma once

#include <rdma/fi_eq.h>

#include <functional>
#include <string>

#include "base/scope_exit.hpp"
#include "core/front.hpp"
#include "front/ofi/follow_ups.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

class WaitSet;

// Every call needs the mutex, except where it says otherwise.
class Waitable {
 public:
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;

  Mutex& lock() const { return mutex_; }
  front::WaitSet& workers() { return workers_; }
  void progress() {
    workers_.progress();
    follow_ups_.run();
  }
  // fi_trywait: whether the descriptor will become readable when there is something to read.
  bool prepare_to_sleep();

  // ---- For wait sets and poll sets

  // Whether a queue has an entry, or a counter has changed since the call that left `seen` as it is.
  virtual bool take_news(std::uint64_t& /*seen*/) const { return has_news(); }
  // Whether fi_cq_signal has been called, and has not yet ended a wait.
  virtual bool take_signal() { return false; }
  // Without the mutex, once it is whole and before it is destroyed. They do nothing unless it has FI_WAIT_SET.
  void join_set();
  void leave_set();

 protected:
  // `set` counts only with FI_WAIT_SET.
  Waitable(Mutex& mutex, FollowUps& follow_ups, fi_wait_obj kind, fid_wait* set = nullptr);
  virtual ~Waitable();

  // False if `timeout` milliseconds pass before `done` holds.
  bool wait_until(const std::function<bool()>& done, int timeout);
  int wait_control(int command, void* argument);

 private:
  virtual bool has_news() const = 0;
  void check_descriptor() const;

  front::WaitSet workers_;
  FollowUps& follow_ups_;
  Mutex& mutex_;
  const fi_wait_obj kind_;
  Use<WaitSet> set_;
};

// A `timeout` in libfabric's terms.
inline Time deadline_after(int timeout) { return timeout < 0 ? never : after(std::chrono::milliseconds(timeout)); }

// Hands a new queue or counter to the program. The caller does not hold the mutex.
template <class T, class Handle>
void publish(T* object, Handle** result) {
  ScopeExit undo([&] { close_entry<T>(&object->fid); });
  object->join_set();
  undo.release();
  *result = object;
}

// fi_close for one. Its wait set's mutex comes before its own.
template <class T>
int close_waitable(fid* handle) {
  T& self = behind<T>(handle);
  if (self.mutex.lost_to_fork()) return 0;
  if (self.users != 0) return -FI_EBUSY;
  self.leave_set();
  return close_entry<T>(handle);
}

// While it exists, a queue drives a worker.
class Attachment {
 public:
  Attachment(Waitable& queue, front::Worker worker) : queue_(&queue), worker_(worker) { queue.workers().add(worker); }
  Attachment(Attachment&& other) noexcept : queue_(std::exchange(other.queue_, nullptr)), worker_(other.worker_) {}
  Attachment& operator=(Attachment&&) = delete;
  ~Attachment() {
    if (queue_ != nullptr) queue_->workers().remove(worker_);
  }

 private:
  Waitable* queue_;
  front::Worker worker_;
};

// What an error entry's `err_data` points to, for either kind of queue. It goes to the caller's buffer if there is one;
// if not, `kept` lends it until the next error is read.
void hand_over(std::string data, std::string& kept, void*& buffer, std::size_t& size);
// fi_cq_strerror and fi_eq_strerror. `detail` is the text of an error entry, or null.
const char* error_text(int provider_errno, const char* detail, char* buffer, std::size_t room);

}  // namespace weft::provider
