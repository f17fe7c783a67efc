#include "front/ofi/waiting.hpp"

#include <algorithm>

namespace weft::provider {
namespace {

// An answer that comes within about the cost of sleeping and being woken is worth spinning for.
constexpr Duration spin_time = 50us;

}  // namespace

Waitable::Waitable(Mutex& mutex, fi_wait_obj kind) : kind_(kind), mutex_(mutex) {
  if (kind != FI_WAIT_NONE && kind != FI_WAIT_UNSPEC && kind != FI_WAIT_FD && kind != FI_WAIT_YIELD) {
    refuse(FI_ENOSYS, "wait_obj is {}; FI_WAIT_NONE, _UNSPEC, _FD and _YIELD are supported", static_cast<int>(kind));
  }
  if (kind == FI_WAIT_FD || kind == FI_WAIT_UNSPEC) signal_.emplace();
}

void Waitable::attach(Engine& engine) {
  if (std::ranges::find(engines_, &engine) != engines_.end()) return;
  if (epoll_) watch(engine);
  engines_.push_back(&engine);
  notify();  // a sleeper has yet to prepare this one
}

void Waitable::detach(Engine& engine) {
  if (std::erase(engines_, &engine) != 0 && epoll_) epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, engine.fd(), nullptr);
}

void Waitable::watch(int watched) const {
  epoll_event event{.events = EPOLLIN};
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, watched, &event) != 0) fail_errno("epoll_ctl");
}

void Waitable::watch(Engine& engine) const {
  watch(engine.fd());
  const Engine::Scope scope(engine);
  engine.keep_watch();
}

int Waitable::fd() {
  if (!signal_) refuse(FI_EINVAL, "the object was opened with a wait_obj that has no descriptor");
  if (!epoll_) {
    epoll_ = Fd("epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); });
    watch(signal_->fd());
    for (Engine* const engine : engines_) watch(*engine);
  }
  return epoll_.get();
}

bool Waitable::arm() {
  fd();
  signal_->clear();
  armed_ = true;
  return std::ranges::all_of(engines_, &Engine::prepare_to_sleep);
}

bool Waitable::prepare_to_sleep() {
  progress();
  return !has_news() && arm();
}

void Waitable::sleep(Time deadline) {
  const int descriptor = fd();
  has_sleeper_ = true;
  mutex_.unlock();
  sleep_on(descriptor, -1, deadline);
  mutex_.lock();
  has_sleeper_ = false;
  armed_ = false;
  followers_.notify_all();
}

bool Waitable::wait_until(const std::function<bool()>& done, int timeout) {
  const Time deadline = timeout < 0 ? never : after(std::chrono::milliseconds(timeout));
  const Time spin_until = signal_ ? after(spin_time) : never;
  for (;;) {
    progress();
    if (done()) return true;
    const Time now = Clock::now();
    if (now >= deadline) return false;
    if (has_sleeper_) {
      followers_.wait_until(mutex_, std::min(deadline, now + 1h));
    } else if (now >= spin_until && arm()) {
      if (done()) return true;  // arm() may have wiped out an interrupt
      sleep(deadline);
    } else {
      mutex_.unlock();
      if (!signal_) std::this_thread::yield();
      mutex_.lock();
    }
  }
}

int Waitable::wait_control(int command, void* argument) {
  if (command == FI_GETWAITOBJ) {
    *static_cast<fi_wait_obj*>(argument) = signal_ ? FI_WAIT_FD : kind_;
    return 0;
  }
  if (command != FI_GETWAIT) return -FI_ENOSYS;
  if (!signal_) return -FI_ENODATA;
  *static_cast<int*>(argument) = fd();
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
