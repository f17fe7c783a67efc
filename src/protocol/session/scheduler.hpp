// Gives the sessions that have output their turn at the end of each progress step. One for each worker. Every call
// needs the worker's guard.
#pragma once

#include "base/list.hpp"
#include "base/sleep_state.hpp"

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
  // Inside a step: the task runs when every other has, so that no link is in the middle of a delivery.
  void run_last(Task& task) {
    last_.push_back(task);
    schedule(placeholder_);
  }

 private:
  // Makes end_step() look at `last_`.
  struct Placeholder final : Task {
    Turn pump() override { return {0, false}; }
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
    while (!last_.empty()) {
      Task& task = last_.front();
      last_.pop_front();
      task.pump();
    }
    return work;
  }

  bool stepping_ = false;
  List<Task, Scheduler> tasks_;
  SleepState& sleep_;
  List<Task, Scheduler> last_;
  Placeholder placeholder_;
};

}  // namespace weft
