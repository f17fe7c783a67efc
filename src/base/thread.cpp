// Implements Thread.
#include "base/thread.hpp"

#include <link.h>

#include <csignal>
#include <memory>
#include <span>
#include <tuple>

#include "base/error.hpp"

namespace weft {
namespace {

struct ThreadTask {
  const char* name;
  std::function<void()> body;
};

void* run_thread(void* argument) noexcept {
  const std::unique_ptr<ThreadTask> task(static_cast<ThreadTask*>(argument));
  pthread_setname_np(pthread_self(), task->name);
  task->body();
  return nullptr;
}

// glibc takes the program's thread-local variables out of the stack, however large they are.
std::size_t thread_stack_size() {
  static const std::size_t size = [] {
    std::size_t total = std::size_t{2} << 20;
    const auto add_locals = [](dl_phdr_info* object, std::size_t, void* sum) {
      for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
        if (segment.p_type == PT_TLS) *static_cast<std::size_t*>(sum) += segment.p_memsz + segment.p_align;
      }
      return 0;
    };
    dl_iterate_phdr(add_locals, &total);
    return total;
  }();
  return size;
}

}  // namespace

Thread::Thread(const char* name, std::function<void()> body) {
  auto task = std::make_unique<ThreadTask>(ThreadTask{name, std::move(body)});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, thread_stack_size());
  sigset_t all;
  sigfillset(&all);
  sigset_t before;
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t handle{};
  const int error = pthread_create(&handle, &attributes, run_thread, task.get());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  pthread_attr_destroy(&attributes);
  if (error == EAGAIN) {
    fail(
        Errc::out_of_resources,
        "starting a thread: the process is at its limit of threads (`ulimit -u`, or pids.max of its cgroup), or has no "
        "memory for a stack (`ulimit -v`, `-d` or `-l`)");
  }
  errno = error;
  if (error != 0) fail_errno("starting a thread (clone3 or clone)");
  std::ignore = task.release();  // the thread owns it
  handle_ = handle;
}

Thread& Thread::operator=(Thread&& other) noexcept {
  Thread taken(std::move(other));
  std::swap(handle_, taken.handle_);
  return *this;
}

void Thread::join() noexcept {
  if (handle_) pthread_join(*std::exchange(handle_, std::nullopt), nullptr);
}

void Thread::detach() noexcept {
  if (handle_) pthread_detach(*std::exchange(handle_, std::nullopt));
}

}  // namespace weft
