// What completion queues, counters and event queues share: a wait set of the workers that feed each, in libfabric's
// terms. The core does the spinning and the sleeping.
#pragma once

#include <rdma/fi_eq.h>

#include <functional>
#include <string>

#include "core/front.hpp"
#include "front/ofi/access_counts.hpp"
#include "front/ofi/object.hpp"

namespace weft::provider {

// Every call needs the mutex.
class Waitable {
 public:
  Waitable(const Waitable&) = delete;
  Waitable& operator=(const Waitable&) = delete;

  front::WaitSet& workers() { return workers_; }
  void progress() {
    workers_.progress();
    counts_.update();
  }
  // fi_trywait: whether the descriptor will become readable when there is something to read.
  bool prepare_to_sleep();

 protected:
  Waitable(Mutex& mutex, const AccessCounts& counts, fi_wait_obj kind);
  virtual ~Waitable() = default;

  // False if `timeout` milliseconds pass before `done` holds.
  bool wait_until(const std::function<bool()>& done, int timeout);
  int wait_control(int command, void* argument);

 private:
  virtual bool has_news() const = 0;
  void check_descriptor() const;

  front::WaitSet workers_;
  const AccessCounts& counts_;
  const fi_wait_obj kind_;
};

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
