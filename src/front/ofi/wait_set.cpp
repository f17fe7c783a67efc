// Implements WaitSet.
#include "front/ofi/wait_set.hpp"

#include <algorithm>

#include "base/epoll.hpp"
#include "base/sleep_state.hpp"

namespace weft::provider {
namespace {

fi_ops wait_base_table = object_table(close_unlocked<WaitSet>, absent, [](fid* handle, int command, void* argument) {
  return behind<WaitSet>(handle).control(command, argument);
});
fi_ops_wait wait_table = {sizeof(fi_ops_wait), [](fid_wait* handle, int timeout) {
                            return guarded([&] { return behind<WaitSet>(handle).wait(timeout); });
                          }};

}  // namespace

WaitSet::WaitSet(Fabric& fabric, const fi_wait_attr& attributes)
    : OwnMutex{Mutex(true)}, Object(own_mutex, wait_base_table, nullptr), fabric_(use(fabric)), epoll_(make_epoll()) {
  check_flags("fi_wait_open", attributes.flags, 0);
  const fi_wait_obj kind = attributes.wait_obj;
  if (kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD) {
    refuse(FI_ENOSYS, "wait_obj is {}; a wait set may have FI_WAIT_UNSPEC, _FD or _YIELD", static_cast<int>(kind));
  }
  watch_input(epoll_, look_again_.fd());
  ops = &wait_table;
}

void WaitSet::add(Waitable& member) {
  const Lock lock(mutex);
  const Lock its_lock(member.lock());
  members_.reserve(members_.size() + 1);
  const int fd = member.workers().fd();
  watch_input(epoll_, fd);
  members_.push_back({&member, fd});
  look_again_.raise();  // a sleeper has yet to arm this one
}

void WaitSet::remove(Waitable& member) {
  const Lock lock(mutex);
  const auto found = std::ranges::find(members_, &member, &Member::waitable);
  if (found == members_.end()) return;
  if (generation_ == fork_generation()) unwatch_input(epoll_, found->fd);
  members_.erase(found);
}

// What driving one member gives to another that is armed already makes that one's descriptor readable.
WaitSet::State WaitSet::look() {
  look_again_.clear();
  State state = State::armed;
  for (Member& member : members_) {
    Waitable& each = *member.waitable;
    const Lock lock(each.lock());
    each.progress();
    if (each.take_news(member.seen)) {
      state = State::has_news;
    } else if (state != State::has_news) {
      if (!each.workers().arm()) state = State::busy;
      if (each.take_signal()) state = State::has_news;  // after arming, which wipes out its interrupt
    }
  }
  if (state != State::armed && sleepers_ != 0) look_again_.raise();  // they rely on members that are not armed now
  return state;
}

bool WaitSet::prepare_to_sleep() {
  const Lock lock(mutex);
  return look() == State::armed;
}

int WaitSet::wait(int timeout) {
  const Time deadline = deadline_after(timeout);
  for (std::unique_lock lock(mutex);; lock.lock()) {
    const State state = look();
    if (state == State::has_news) return 0;
    if (Clock::now() >= deadline) return -FI_ETIMEDOUT;
    ++sleepers_;
    lock.unlock();
    if (state == State::armed) sleep_on(epoll_.get(), -1, deadline);
    --sleepers_;
  }
}

int WaitSet::control(int command, void* argument) const {
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = FI_WAIT_FD;
  } else if (command == FI_GETWAIT) {
    *static_cast<int*>(argument) = epoll_.get();
  } else {
    return -FI_ENOSYS;
  }
  return 0;
}

}  // namespace weft::provider
