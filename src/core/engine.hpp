// A worker: the protocols' shared state, with the links, the connections, progress, sleep and the keeper.
//
// Hold a Scope for every call of Hub's and Session's, and for those here that do not say otherwise:
//
//   Engine::Scope scope(engine);
//   Operation* send = engine.resolve(peer).send(envelope, payload);
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <thread>
#include <vector>

#include "connect/address.hpp"
#include "core/guard.hpp"
#include "protocol/session.hpp"

namespace weft {

class Connector;
class Keeper;

class Engine final : public Hub {
 public:
  // Holds the guard. Scopes do not nest. Throws Error in a forked child.
  class Scope {
   public:
    explicit Scope(Engine& engine) : engine_(engine), light_(engine.guard_.enter_lightly()) {
      if (!light_) [[unlikely]] {
        engine.enter_slowly();
      }
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      if (light_) [[likely]] {
        engine_.guard_.leave_lightly();
      } else {
        engine_.unlock();
      }
    }

   private:
    Engine& engine_;
    const bool light_;
  };

  static Engine& of(Hub& hub) { return static_cast<Engine&>(hub); }

  // Throws Error. Whoever makes one ends it with shut_down().
  explicit Engine(const Options& options);

  // ---- Without a Scope

  // Delivers what was reported as sent, parts from every peer, and drops the listeners that have not run. The engine
  // deletes itself now, or in let_go() once nobody holds one of its operations, messages or regions.
  void shut_down() noexcept;
  // Runs `release` under the guard, as the last use of something that may have outlived the worker.
  template <class F>
  void let_go(F release) noexcept;
  // Runs `fast` under the guard if that is light now, and returns its result; else a false one. With no lock to take
  // or undo, a caller whose slow path is a tail call needs no stack frame. `fast` must not throw.
  template <class F>
  [[gnu::always_inline]] auto quickly(F fast) -> decltype(fast()) {
    const auto result = guard_.enter_lightly() ? fast() : decltype(fast()){};
    guard_.leave_lightly();
    return result;
  }
  bool inherited() const { return guard_.inherited(); }

  const Contact& contact() const { return contact_; }

  // These run listeners. progress() never blocks, and returns how many events it handled.
  std::size_t progress();
  std::size_t wait(Time deadline);
  void wait_for(const Operation& operation);

  void wake() noexcept;  // from any thread
  int fd() const { return outer_epoll_.get(); }
  bool prepare_to_sleep();

  // ---- With one

  // Makes no system call: the first operation dials.
  Session& connect(const Contact& contact);
  // The session that holds that worker's messages, though it may be leaving or have left; or null.
  Session* find(std::uint64_t worker) const;
  void stop_listening();
  // For an application in which one thread sleeps on fd() while others, under a lock of its own, drive the engine.
  // Once they have stopped, the keeper wakes the sleeper for whatever it leaves to be done.
  void keep_watch() { always_watched_ = true; }
  // Made on first use. Throws Error if it is unusable here.
  Link& link(const LinkType& type);

 private:
  friend class Connector;
  friend class Keeper;

  // A sleeper looks again this often, which bounds the harm of a wake-up that shared memory has missed.
  static constexpr Duration longest_sleep = 200ms;

  struct Turn {
    std::size_t events;
    bool worked;
  };

  ~Engine() override;
  void dial(Session& session) override;
  void parted(Session& session) override;

  void unlock();
  std::size_t step();
  std::size_t attend();
  Turn turn();
  std::size_t turn_again();
  Turn step_after_sleep();
  bool arm();
  std::size_t dispatch();
  bool idle();
  bool yield();
  void await_parting();
  void forbid_blocking(const char* call) const;
  template <class Done>
  std::size_t drive(Done done, Time deadline);
  template <class Done>
  std::size_t sleep(Done done, Time deadline);
  bool stand_in();

  Guard guard_;
  std::atomic<std::uint64_t> turns_ = 0;  // progress calls; the keeper samples it
  [[gnu::noinline]] void enter_slowly();
  std::vector<Link*> polled_;
  std::size_t unreported_ = 0;  // events that arm() has handled since the last progress call
  bool armed_ = false;
  bool watched_ = false;  // the application may be asleep on fd()
  bool always_watched_ = false;
  bool closed_ = false;
  const bool thread_safe_;
  // Atomic only because thread_safe workers share them outside the guard; a lost update does no harm.
  std::atomic<unsigned> yield_after_ = 256;
  std::atomic<unsigned> crowded_waits_ = 0;

  std::atomic<std::thread::id> dispatcher_;  // the thread that runs user code now
  std::atomic<bool> woken_ = false;
  std::atomic<bool> all_parted_ = false;
  std::uint64_t events_at_sleep_ = 0;
  std::condition_variable followers_;  // threads that wait while another sleeps on the descriptors
  Fd outer_epoll_;                     // the reactor's epoll and the owner's signal

  Contact contact_;
  std::vector<std::pair<const LinkType*, std::unique_ptr<Link>>> links_;
  std::unique_ptr<Connector> connector_;
  std::unique_ptr<Keeper> keeper_;
};

template <class F>
void Engine::let_go(F release) noexcept {
  if (inherited()) return;
  bool last = false;
  {
    const Scope scope(*this);
    release();
    last = closed_ && !in_use();
  }
  if (last) delete this;
}

}  // namespace weft
