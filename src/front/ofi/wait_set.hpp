// A wait set: one descriptor for the queues and counters that were opened with it, which may belong to any domains of
// its fabric. It owns that descriptor and the list of them. Its mutex comes before theirs, and each call takes it.
#pragma once

#include <vector>

#include "base/fork.hpp"
#include "front/ofi/fabric.hpp"
#include "front/ofi/waiting.hpp"

namespace weft::provider {

class WaitSet : private OwnMutex, public Object<fid_wait, FI_CLASS_WAIT> {
 public:
  WaitSet(Fabric& fabric, const fi_wait_attr& attributes);

  // The caller does not hold the member's mutex.
  void add(Waitable& member);
  void remove(Waitable& member);

  int wait(int timeout);
  bool prepare_to_sleep();  // fi_trywait
  int control(int command, void* argument) const;

 private:
  struct Member {
    Waitable* waitable;
    int fd;
    std::uint64_t seen = 0;  // for take_news()
  };
  enum class State : std::uint8_t { has_news, busy, armed };

  State look();

  const Use<Fabric> fabric_;
  const Signal look_again_;
  const Fd epoll_;  // that signal, and the descriptor of each member
  std::vector<Member> members_;
  std::atomic<unsigned> sleepers_ = 0;                  // it rises only under the mutex
  const std::uint32_t generation_ = fork_generation();  // a forked child has none of the descriptors
};

}  // namespace weft::provider
