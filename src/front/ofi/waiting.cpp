// Implements Waitable, and the texts of error entries.
#include "front/ofi/waiting.hpp"

#include "base/text.hpp"
#include "front/ofi/wait_set.hpp"

namespace weft::provider {

Waitable::Waitable(Mutex& mutex, FollowUps& follow_ups, fi_wait_obj kind, fid_wait* set)
    : workers_(mutex, kind != FI_WAIT_NONE && kind != FI_WAIT_YIELD),
      follow_ups_(follow_ups),
      mutex_(mutex),
      kind_(kind) {
  if (kind == FI_WAIT_SET) {
    if (set == nullptr || set->fid.fclass != FI_CLASS_WAIT) refuse(FI_EINVAL, "FI_WAIT_SET needs a wait_set");
    set_ = use(behind<WaitSet>(set));
  } else if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD) {
    refuse(FI_ENOSYS, "wait_obj is {}; FI_WAIT_NONE, _UNSPEC, _SET, _FD and _YIELD are supported",
           static_cast<int>(kind));
  }
}

Waitable::~Waitable() = default;

void Waitable::join_set() {
  if (set_) set_->add(*this);
}

void Waitable::leave_set() {
  if (set_) set_->remove(*this);
}

void Waitable::check_descriptor() const {
  if (!workers_.has_descriptor()) refuse(FI_EINVAL, "the object was opened with a wait_obj that has no descriptor");
}

bool Waitable::prepare_to_sleep() {
  progress();
  if (has_news()) return false;
  check_descriptor();
  return workers_.arm() && !take_signal();  // in this order, since arming wipes out a signal's interrupt
}

bool Waitable::wait_until(const std::function<bool()>& done, int timeout) {
  const auto counted_and_done = [&] {
    if (follow_ups_.run()) workers_.notify();  // the workers may have been armed before those were posted
    return done();
  };
  return workers_.wait_until(counted_and_done, deadline_after(timeout));
}

int Waitable::wait_control(int command, void* argument) {
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = workers_.has_descriptor() ? FI_WAIT_FD : kind_;
    return 0;
  }
  if (command != FI_GETWAIT) return -FI_ENOSYS;
  if (!workers_.has_descriptor()) return -FI_ENODATA;
  *static_cast<int*>(argument) = workers_.fd();
  return 0;
}

void hand_over(std::string data, std::string& kept, void*& buffer, std::size_t& size) {
  const bool lends = size == 0 || buffer == nullptr || buffer == kept.data();  // the last, if the entry is used again
  kept = std::move(data);
  if (lends) {
    buffer = kept.empty() ? nullptr : kept.data();
    size = kept.size();
    return;
  }
  size = kept.copy(static_cast<char*>(buffer), size);
}

const char* error_text(int provider_errno, const char* detail, char* buffer, std::size_t room) {
  const char* const text =
      detail != nullptr && *detail != '\0' ? detail : fi_strerror(fabric_errno(static_cast<Errc>(provider_errno)));
  if (buffer == nullptr || room == 0) return text;
  copy_text(text, buffer, room);
  return buffer;
}

}  // namespace weft::provider
