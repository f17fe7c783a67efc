// A stand-in for the datagram calls of Cray's libugni, between the processes of one machine.
//
// It follows what is publicly known of those calls, and aborts where a caller breaks their rules. It has never been
// compared with the real library. It declares its own constants, so that it does not share a mistake with the link.
//
// Posts lie in a shared file. A bound post is matched by its owner, during any of its calls, with a wildcard of the
// target or a post that is aimed back. No lock is shared, so a process may be stopped or killed at any moment.
#include "ugni_stand_in.hpp"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>

namespace {

using u32 = std::uint32_t;
using u64 = std::uint64_t;
using Clock = std::chrono::steady_clock;

enum Rc : u32 {
  ok = 0,
  invalid_param = 2,
  no_resource = 3,
  timed_out = 4,
  invalid_state = 8,
  no_match = 9,
  bad_size = 10
};
enum State : u32 { pending = 0, completed = 1, terminated = 4 };

constexpr std::size_t max_size = 128;
constexpr std::size_t max_instances = 256;
constexpr u32 nic_address = 0x2a;
constexpr u64 anyone = 0;

enum class Phase : u32 { free, open, claimed, done };

struct Slot {
  std::atomic<Phase> phase;
  std::atomic<u64> peer;  // the key aimed at, or `anyone`; once done, the key that was met
  u64 order;              // among the instance's completions
  std::size_t size;       // first of what it offers, then of what it was given
  std::array<char, max_size> data;
};

struct Instance {
  std::atomic<u32> bell;  // a futex that rises when something may have changed
  std::atomic<u32> sleepers;
  std::atomic<u64> completions;
  std::atomic<u32> slots_used;
  std::array<std::atomic<u64>, max_instances / 64> knocking;  // who waits for a post here
  std::array<Slot, 256> slots;
};

struct Fabric {
  std::array<std::atomic<u64>, max_instances> keys;  // cookie and instance id; its holder locks that byte of the file
  std::array<Instance, max_instances> instances;
};

[[noreturn]] void violation(const char* rule) {
  std::fprintf(stderr, "libugni stand-in: %s\n", rule);
  std::abort();
}

int open_fabric() {
  const char* const path = std::getenv(weft::test::ugni_fabric_variable);
  const int fd = path == nullptr ? -1 : open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0 || ftruncate(fd, sizeof(Fabric)) != 0) violation("cannot open the file that UGNI_STAND_IN_FABRIC names");
  return fd;
}

void ring(Instance& instance) {
  ++instance.bell;
  if (instance.sleepers != 0) syscall(SYS_futex, &instance.bell, FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

bool change(Slot& slot, Phase from, Phase to) { return slot.phase.compare_exchange_strong(from, to); }

struct Fault {
  u32 result;
  u32 period;
  u64 calls = 0;
};
std::mutex faults_lock;
std::map<std::string, Fault, std::less<>> faults;
std::atomic<bool> any_faults = false;  // spares the lock, which a forked child might find held

std::optional<u32> injected(const char* call) {
  if (!any_faults) return std::nullopt;
  const std::lock_guard lock(faults_lock);
  const auto found = faults.find(call);
  if (found == faults.end() || ++found->second.calls % found->second.period != 0) return std::nullopt;
  return found->second.result;
}

struct Domain;

struct Ep {
  Domain& domain;
  u64 peer = anyone;
  // The post, while there is a slot.
  Slot* slot = nullptr;
  bool cancelled = false;
  u64 id = 0;
  const void* out = nullptr;
  std::string offered{};
  void* in = nullptr;
  std::size_t in_size = 0;

  bool ended() const { return slot != nullptr && (cancelled || slot->phase == Phase::done); }
};

// Also the NIC's handle.
struct Domain {
  u64 key;
  int fd = -1;
  Fabric* fabric = nullptr;
  std::size_t index = 0;
  std::list<Ep> endpoints{};
  std::mutex lock{};  // against the blocking probe, the one call that may run beside others
  std::atomic<int> calls = 0;
  std::atomic<int> waiting = 0;

  Instance& self() const { return fabric->instances[index]; }

  bool lock_byte(std::size_t at, int command, short type) const {
    flock range{.l_type = type, .l_whence = SEEK_SET, .l_start = static_cast<off_t>(at), .l_len = 1};
    return fcntl(fd, command, &range) == 0 && (command != F_OFD_GETLK || range.l_type == F_UNLCK);
  }

  u32 attach() {
    fd = open_fabric();
    void* const memory = mmap(nullptr, sizeof(Fabric), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) violation("cannot map the fabric");
    fabric = static_cast<Fabric*>(memory);
    for (std::size_t i = 0; i < max_instances; ++i) {
      if (fabric->keys[i] == key && !lock_byte(i, F_OFD_GETLK, F_WRLCK)) return invalid_state;
    }
    while (index < max_instances && !lock_byte(index, F_OFD_SETLK, F_WRLCK)) ++index;
    if (index == max_instances) return no_resource;
    fabric->keys[index] = 0;
    for (Slot& slot : self().slots) slot.phase = Phase::free;
    self().sleepers = 0;
    fabric->keys[index] = key;
    return ok;
  }

  void match(Slot& ours) const {
    const auto found = std::find(fabric->keys.begin(), fabric->keys.end(), ours.peer.load());
    if (found == fabric->keys.end()) return;
    Instance& target = fabric->instances[found - fabric->keys.begin()];
    target.knocking[index / 64] |= u64{1} << index % 64;
    // A post that is aimed back comes first, so that callers often see a send's completion bring data.
    for (const u64 wanted : {key, anyone}) {
      for (Slot& theirs : std::span(target.slots).first(target.slots_used)) {
        if (&theirs == &ours || theirs.phase != Phase::open || theirs.peer != wanted) continue;
        if (!change(ours, Phase::open, Phase::claimed)) return;
        const bool claimed = change(theirs, Phase::open, Phase::claimed);
        if (claimed && theirs.peer == wanted) {
          std::swap(ours.data, theirs.data);
          std::swap(ours.size, theirs.size);
          theirs.peer = key;
          ours.order = ++self().completions;
          theirs.order = ++target.completions;
          ours.phase = theirs.phase = Phase::done;
          ring(self());
          return ring(target);
        }
        if (claimed) theirs.phase = Phase::open;
        ours.phase = Phase::open;
        ring(target);
      }
    }
  }

  Ep* first_ended() {
    Ep* first = nullptr;
    for (Ep& ep : endpoints) {
      if (ep.slot != nullptr && ep.peer != anyone && !ep.ended()) match(*ep.slot);
      if (ep.slot != nullptr && ep.cancelled) return &ep;
      if (ep.ended() && (first == nullptr || ep.slot->order < first->slot->order)) first = &ep;
    }
    return first;
  }

  template <class Condition>
  bool wait(u32 milliseconds, Condition condition) {
    const Clock::time_point end = Clock::now() + std::chrono::milliseconds(milliseconds);
    for (;;) {
      const u32 bell = self().bell;
      if (condition()) return true;
      const auto left = (end - Clock::now()).count();
      if (left <= 0) return false;
      const timespec timeout{.tv_sec = left / 1'000'000'000, .tv_nsec = left % 1'000'000'000};
      ++self().sleepers;
      syscall(SYS_futex, &self().bell, FUTEX_WAIT, bell, &timeout, nullptr, 0);
      --self().sleepers;
    }
  }
};

class Call {
 public:
  explicit Call(Domain& domain) : domain_(domain) {
    if (++domain.calls != 1) violation("two threads called into one domain at once");
    domain.lock.lock();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    domain_.lock.unlock();
    --domain_.calls;
  }

 private:
  Domain& domain_;
};

u32 collect(Ep& ep, u64 id, u32* state, u32* address, u32* instance) {
  if (ep.slot == nullptr || ep.id != id) return no_match;
  ep.domain.first_ended();
  *state = ep.cancelled ? terminated : pending;
  if (!ep.ended()) return ok;
  if (!ep.offered.empty() && std::memcmp(ep.out, ep.offered.data(), ep.offered.size()) != 0) {
    violation("a send buffer changed before its post was collected");
  }
  Slot& slot = *std::exchange(ep.slot, nullptr);
  if (ep.cancelled) return ok;
  *state = injected("state").value_or(completed);
  const bool fits = slot.size <= ep.in_size;
  if (*state == completed && fits) {
    std::memcpy(ep.in, slot.data.data(), slot.size);
    *address = nic_address;
    *instance = static_cast<u32>(slot.peer);
  }
  slot.phase = Phase::free;
  return fits ? ok : bad_size;
}

}  // namespace

#define UNLESS_INJECTED(call) \
  if (const std::optional<u32> result = injected(call)) return *result

#pragma GCC visibility push(default)
extern "C" {

u64 stand_in_inject(const char* call, u32 result, u32 period) {
  const std::lock_guard lock(faults_lock);
  const auto old = faults.extract(call);
  if (period != 0) faults.emplace(call, Fault{result, period});
  any_faults = !faults.empty();
  return old ? old.mapped().calls / old.mapped().period : 0;
}

u32 GNI_CdmCreate(u32 instance, std::uint8_t /*ptag*/, u32 cookie, u32 /*modes*/, void** domain) {
  UNLESS_INJECTED("CdmCreate");
  *domain = new Domain{.key = u64{cookie} << 32 | instance};
  return ok;
}

u32 GNI_CdmAttach(void* handle, u32 device, u32* address, void** nic) {
  UNLESS_INJECTED("CdmAttach");
  Domain& domain = *static_cast<Domain*>(handle);
  if (device != 0 && device != ~u32{0}) return no_match;
  if (domain.fabric != nullptr) return invalid_state;
  *address = nic_address;
  *nic = handle;
  return domain.attach();
}

u32 GNI_CdmDestroy(void* handle) {
  auto* const domain = static_cast<Domain*>(handle);
  if (!domain->endpoints.empty() || domain->waiting != 0) violation("a domain was destroyed while in use");
  if (domain->fabric != nullptr) {
    u64 key = domain->key;
    if (domain->index < max_instances) domain->fabric->keys[domain->index].compare_exchange_strong(key, 0);
    munmap(domain->fabric, sizeof(Fabric));
    close(domain->fd);
  }
  delete domain;
  return ok;
}

u32 GNI_EpCreate(void* nic, void* /*queue*/, void** ep) {
  UNLESS_INJECTED("EpCreate");
  Domain& domain = *static_cast<Domain*>(nic);
  const Call call(domain);
  *ep = &domain.endpoints.emplace_back(Ep{domain});
  return ok;
}

u32 GNI_EpBind(void* handle, u32 address, u32 instance) {
  UNLESS_INJECTED("EpBind");
  Ep& ep = *static_cast<Ep*>(handle);
  const Call call(ep.domain);
  if (ep.peer != anyone || ep.slot != nullptr || address != nic_address) return invalid_param;
  ep.peer = (ep.domain.key >> 32 << 32) | instance;
  return ok;
}

u32 GNI_EpDestroy(void* handle) {
  Ep& ep = *static_cast<Ep*>(handle);
  const Call call(ep.domain);
  if (ep.slot != nullptr && !any_faults) violation("an endpoint was destroyed before its post was collected");
  if (ep.slot != nullptr && !ep.cancelled) change(*ep.slot, Phase::open, Phase::free);
  ep.domain.endpoints.remove_if([handle](const Ep& each) { return &each == handle; });
  return ok;
}

u32 GNI_EpPostDataWId(void* handle, void* out, std::uint16_t length, void* in, std::uint16_t size, u64 id) {
  UNLESS_INJECTED("EpPostDataWId");
  Ep& ep = *static_cast<Ep*>(handle);
  Domain& domain = ep.domain;
  const Call call(domain);
  if (length > max_size || size > max_size) return bad_size;
  if (id == ~u64{0}) return invalid_param;
  for (const Ep& other : domain.endpoints) {
    if (other.slot == nullptr) continue;
    if (&other == &ep || (ep.peer != anyone && other.peer == ep.peer)) return no_resource;
    if (other.id == id) violation("two posts have one id");
  }
  Instance& self = domain.self();
  const auto slot = std::ranges::find_if(self.slots, [](const Slot& each) { return each.phase == Phase::free; });
  if (slot == self.slots.end()) return no_resource;
  self.slots_used = std::max<u32>(self.slots_used, slot - self.slots.begin() + 1);
  ep.slot = &*slot;
  ep.cancelled = false;
  ep.id = id;
  ep.out = out;
  ep.offered.assign(static_cast<const char*>(out), length);
  ep.in = in;
  ep.in_size = size;
  slot->peer = ep.peer;
  slot->size = ep.offered.copy(slot->data.data(), length);
  slot->phase = Phase::open;
  if (ep.peer != anyone) domain.match(*slot);
  for (std::size_t word = 0; word < self.knocking.size(); ++word) {
    for (u64 bits = self.knocking[word].exchange(0); bits != 0; bits &= bits - 1) {
      ring(domain.fabric->instances[word * 64 + std::countr_zero(bits)]);
    }
  }
  return ok;
}

u32 GNI_PostDataProbeById(void* nic, u64* id) {
  UNLESS_INJECTED("PostDataProbeById");
  Domain& domain = *static_cast<Domain*>(nic);
  const Call call(domain);
  const Ep* const ep = domain.first_ended();
  if (ep != nullptr) *id = ep->id;
  return ep != nullptr ? ok : no_match;
}

u32 GNI_PostdataProbeWaitById(void* nic, u32 milliseconds, u64* id) {
  UNLESS_INJECTED("PostdataProbeWaitById");
  Domain& domain = *static_cast<Domain*>(nic);
  ++domain.waiting;
  const bool found = domain.wait(milliseconds, [&] {
    const std::lock_guard lock(domain.lock);
    const Ep* const ep = domain.first_ended();
    if (ep != nullptr) *id = ep->id;
    return ep != nullptr;
  });
  --domain.waiting;
  return found ? ok : timed_out;
}

u32 GNI_EpPostDataTestById(void* handle, u64 id, u32* state, u32* address, u32* instance) {
  UNLESS_INJECTED("EpPostDataTestById");
  Ep& ep = *static_cast<Ep*>(handle);
  const Call call(ep.domain);
  return collect(ep, id, state, address, instance);
}

u32 GNI_EpPostDataWaitById(void* handle, u64 id, u32 milliseconds, u32* state, u32* address, u32* instance) {
  UNLESS_INJECTED("EpPostDataWaitById");
  Ep& ep = *static_cast<Ep*>(handle);
  const Call call(ep.domain);
  if (milliseconds == 0) return invalid_param;
  if (!ep.domain.wait(milliseconds, [&] { return ep.slot == nullptr || ep.ended(); })) return timed_out;
  return collect(ep, id, state, address, instance);
}

// A post that has been matched meanwhile completes in spite of this.
u32 GNI_EpPostDataCancelById(void* handle, u64 id) {
  UNLESS_INJECTED("EpPostDataCancelById");
  Ep& ep = *static_cast<Ep*>(handle);
  const Call call(ep.domain);
  if (ep.slot == nullptr || ep.id != id) return no_match;
  // A slot whose claimant is stopped or dead is abandoned.
  if (!ep.cancelled) ep.cancelled = change(*ep.slot, Phase::open, Phase::free) || ep.slot->phase != Phase::done;
  ring(ep.domain.self());
  return ok;
}

}  // extern "C"
#pragma GCC visibility pop
