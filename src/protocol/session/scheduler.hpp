// Gives the sessions that have output their turn at the end of each progress step, and destroys channels when no link
// is using them. One for each worker. Every call needs the worker's guard.
#pragma once

#include <memory>
#include <vector>

#include "base/list.hpp"
#include "base/sleep_state.hpp"
#include "link/link.hpp"

namespace weft {

class Scheduler {
 public:
  class Task : public Hook<Scheduler> {
   public:
    struct Turn {
      std::size_t work;
      bool again;  // it wants a turn in the next step too
    };
    // It is not scheduled again by anything that it does here, and must not destroy itself.
    virtual Turn pump() = 0;

   protected:
    ~Task() = default;
  };

  explicit Scheduler(SleepState& sleep) : sleep_(sleep) {}

  bool stepping() const { return stepping_; }
  void begin_step() { stepping_ = true; }
  // Returns how much the tasks did.
  std::size_t end_step() {
    const std::size_t work = tasks_.empty() ? 0 : pump_all();
    stepping_ = false;
    return work;
  }

  void schedule(Task& task) {
    if (!task.is_linked()) tasks_.push_back(task);
    if (!stepping_) sleep_.work_posted();
  }
  // Its link may be in the middle of a delivery, so inside a step the channel lives until that is over.
  void retire(std::unique_ptr<Channel> channel) {
    if (!stepping_) return;
    retired_.channels.push_back(std::move(channel));
    schedule(retired_);
  }

 private:
  struct Retired final : Task {
    Turn pump() override {
      channels.clear();
      return {0, false};
    }
    std::vector<std::unique_ptr<Channel>> channels;
  };

  [[gnu::noinline]] std::size_t pump_all() {
    std::size_t work = 0;
    List<Task, Scheduler> batch;
    batch.swap(tasks_);
    while (!batch.empty()) {
      Task& task = batch.front();
      const Task::Turn turn = task.pump();
      task.unlink();
      if (turn.again) tasks_.push_back(task);
      work += turn.work;
    }
    retired_.pump();  // for those that the tasks have just retired
    return work;
  }

  bool stepping_ = false;
  List<Task, Scheduler> tasks_;
  SleepState& sleep_;
  Retired retired_;
};

}  // namespace weft
