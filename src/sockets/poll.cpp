#include "sockets/poll.hpp"

#include <alloca.h>
#include <sys/single_threaded.h>

#include "sockets/epoll_set.hpp"
#include "sockets/open_descriptors.hpp"

namespace weft::sockets {
namespace {

constexpr short poll_input = POLLIN | POLLRDNORM;

struct Polled {
  Ref<Connection> connection;
  unsigned index;  // into the pollfds; for select(), the descriptor
  Hold hold = Hold::none;
  bool was_open = false;
};

// The connections that one call polls for input, as wait_on() wants them. `ask` makes the program's call, and `report`
// adds input on one index to its result and returns by how much the count grows.
template <class Ask, class Report>
class PolledSet {
 public:
  PolledSet(std::span<Polled> members, Ask ask, Report report) : members_(members), ask_(ask), report_(report) {}

  Outlook outlook() const {
    Outlook outlook = Outlook::shut;
    for (const Polled& member : members_) {
      const Rings* const rings = member.connection->rings();
      if (rings == nullptr) continue;
      if (rings->in().has_input()) return Outlook::ready;
      if (rings->in().gate().is_open()) outlook = Outlook::quiet;
    }
    return outlook;
  }
  bool shut() const {
    for (Polled& member : members_) {
      const Rings* const rings = member.connection->rings();
      member.was_open = rings != nullptr && rings->in().gate().is_open();
      member.hold = member.connection->hold();
    }
    return outlook() != Outlook::ready;
  }
  void unshut(bool open) const {
    for (const Polled& member : members_) {
      member.connection->release(member.hold);
      if (open && member.was_open) member.connection->invite(-1);
    }
  }
  int collect(Limit limit, const sigset_t* mask) const {
    int count = ask_(limit, mask);
    if (count < 0) return count;
    for (const Polled& member : members_) {
      const Rings* const rings = member.connection->rings();
      if (rings == nullptr) continue;
      const Inbound::Unread unread = rings->in().unread();
      if (!rings->in().has_input(unread)) continue;
      rings->in().promise(unread);
      count += report_(member.index);
    }
    return count;
  }

 private:
  std::span<Polled> members_;
  Ask ask_;
  Report report_;
};

// Whether a call that polls `fd` for input has to mind its ring, or one that another thread may give it meanwhile.
bool must_mind(int fd) {
  const Table::Entry entry = table.at(fd);
  if (entry.kind() == Kind::epoll_set) {
    if (const Ref<EpollSet> set = table.find<EpollSet>(fd)) EpollSet::expose(set, fd);
  }
  if (entry.kind() != Kind::connection) return false;
  if (__libc_single_threaded == 0 || options.upgrade_after == 0) return true;
  Connection& connection = *entry.as<Slot<Connection>>()->object;
  connection.note_wait();
  return connection.rings() != nullptr;
}

// `for_each_input(visit)` calls `visit(fd, index)` for each descriptor that is polled for input.
template <class ForEachInput, class Ask, class Report>
int wait_for_any(const Deadline& deadline, const sigset_t* mask, ForEachInput for_each_input, Ask ask, Report report) {
  const Interruption interruption;
  std::size_t most = 0;
  for_each_input([&](int fd, unsigned /*index*/) { most += must_mind(fd) ? 1 : 0; });
  if (most == 0) return interruption.ends_wait(mask) ? fail_with(EINTR) : ask(deadline.left(), mask);

  const std::size_t size = most * sizeof(Polled);
  const bool fits_stack = size <= 16 * 1024;
  auto* const members = static_cast<Polled*>(fits_stack ? alloca(size) : map_private(size));
  if (members == nullptr) return fail_with(ENOMEM);
  std::size_t count = 0;
  for_each_input([&](int fd, unsigned index) {
    Ref<Connection> connection = count < most && must_mind(fd) ? table.find<Connection>(fd) : Ref<Connection>();
    if (!connection || connection->is_dormant()) return;
    connection->note_wait();
    connection->hurry(fd);
    std::construct_at(&members[count++], std::move(connection), index);
  });
  PolledSet set({members, count}, ask, report);
  const int result = wait_on(set, deadline, mask, interruption);
  const KeepErrno keep;
  std::destroy_n(members, count);
  if (!fits_stack) munmap(members, size);
  return result;
}

// FD_SET() and its kin refuse descriptors from FD_SETSIZE on, but the kernel takes sets of any size.
std::span<fd_mask> words_of(fd_set* set, int count) {
  return {reinterpret_cast<fd_mask*>(set),
          set != nullptr ? (static_cast<std::size_t>(count) + NFDBITS - 1) / NFDBITS : 0};
}
fd_mask bit_of(unsigned fd) { return static_cast<fd_mask>(1UL << (fd % NFDBITS)); }

// Some programs pass their limit of descriptors as the count, with sets that are far smaller. That works because the
// kernel stops at the size of its table, which the hidden descriptors have enlarged.
int count_without_hidden(int count) {
  if (count <= FD_SETSIZE || process::is_passive()) return count;
  if (table.at(count - 1).kind() != Kind::hidden && sys(SYS_fcntl, count - 1, F_GETFD) >= 0) return count;
  int end = FD_SETSIZE;
  const bool is_known = for_each_open_descriptor([&](int fd) {
    if (table.at(fd).kind() != Kind::hidden) end = std::max(end, fd + 1);
  });
  return is_known ? std::min(count, end) : count;
}

}  // namespace

int poll_with_rings(std::span<pollfd> fds, Limit limit, const sigset_t* mask, PollCall call) {
  const auto for_each_input = [&](auto visit) {
    for (unsigned index = 0; index < fds.size(); ++index) {
      if ((fds[index].events & poll_input) != 0) visit(fds[index].fd, index);
    }
  };
  const auto ask = [&](Limit left, const sigset_t* with) { return call(fds, left, with); };
  const auto report = [&](unsigned index) {
    pollfd& polled = fds[index];
    return std::exchange(polled.revents, polled.revents | (polled.events & poll_input)) == 0 ? 1 : 0;
  };
  return wait_for_any(Deadline(limit), mask, for_each_input, ask, report);
}

int select_with_rings(Selection sets, const Deadline& deadline, const sigset_t* mask, SelectCall call) {
  sets.count = count_without_hidden(sets.count);
  const std::span<fd_mask> read = words_of(sets.read, std::min(sets.count, table.end()));
  const auto for_each_input = [&](auto visit) {
    for (std::size_t word = 0; word < read.size(); ++word) {
      for (auto bits = static_cast<unsigned long>(read[word]); bits != 0; bits &= bits - 1) {
        const int fd = static_cast<int>(word * NFDBITS) + std::countr_zero(bits);
        if (fd < sets.count) visit(fd, fd);
      }
    }
  };
  bool minds_any = false;
  for_each_input([&](int fd, unsigned /*index*/) { minds_any = must_mind(fd) || minds_any; });
  if (!minds_any) return call(sets, deadline.left(), mask);

  // Each call of the kernel's overwrites the sets, and a failure must leave them as they were.
  const std::array all{words_of(sets.read, sets.count), words_of(sets.write, sets.count),
                       words_of(sets.except, sets.count)};
  const std::size_t words = std::max({all[0].size(), all[1].size(), all[2].size()});
  auto* const saved = static_cast<fd_mask*>(alloca(all.size() * words * sizeof(fd_mask)));
  for (std::size_t each = 0; each < all.size(); ++each) std::ranges::copy(all[each], saved + each * words);
  const auto restore = [&] {
    for (std::size_t each = 0; each < all.size(); ++each)
      std::copy_n(saved + each * words, all[each].size(), all[each].data());
  };
  const auto ask = [&](Limit left, const sigset_t* with) {
    restore();
    return call(sets, left, with);
  };
  const auto report = [&](unsigned fd) {
    fd_mask& word = read[fd / NFDBITS];
    return (std::exchange(word, word | bit_of(fd)) & bit_of(fd)) == 0 ? 1 : 0;
  };
  const int result = wait_for_any(deadline, mask, for_each_input, ask, report);
  if (result < 0) restore();
  return result;
}

}  // namespace weft::sockets
