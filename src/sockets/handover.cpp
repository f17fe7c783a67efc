#include "sockets/handover.hpp"

#include <cstring>

#include "sockets/descriptors.hpp"
#include "sockets/epoll_set.hpp"
#include "sockets/open_descriptors.hpp"
#include "sockets/streams.hpp"

namespace weft::sockets {
namespace {

constinit thread_local bool spawn_closes_all = false;

// The handovers that are under way in process `counted_in`. Only the last to end may undo what they have done.
constinit unsigned handovers = 0;
constinit pid_t counted_in = 0;

bool preloads_library(char* const* environment) {
  for (; environment != nullptr && *environment != nullptr; ++environment) {
    const std::string_view variable = *environment;
    if (variable.starts_with("LD_PRELOAD=")) return variable.find("libweft-sockets") != std::string_view::npos;
  }
  return false;
}

// In a vfork child, the table may be out of date.
bool survives_exec(int fd, Connection& connection) {
  if (sys(SYS_fcntl, fd, F_GETFD) != 0) return false;
  return connection.rings() == nullptr || tcp::inode(fd) == connection.rings()->ledger().socket_inode;
}

bool is_file(int fd, ino_t inode, mode_t type) {
  struct stat status{};
  return sys(SYS_fstat, fd, &status) == 0 && status.st_ino == inode && (status.st_mode & S_IFMT) == type;
}

void adopt_connection(int ledger_fd) {
  Shared<Ledger> ledger;
  if (!ledger.map(ledger_fd) || ledger->magic != Ledger::expected_magic) return;
  PlainFd ledger_file(ledger_fd);
  PlainFd page_file;
  bool has_socket = false;
  for_each_open_descriptor([&](int fd) {
    if (is_file(fd, ledger->page_inode, S_IFREG) && Shared<Page>::fits(fd)) page_file = PlainFd(fd);
    has_socket = has_socket || is_file(fd, ledger->socket_inode, S_IFSOCK);
  });
  if (!has_socket) return;
  const Ref<Connection> connection = Ref<Connection>::make(ledger->accepted);
  if (!connection || !connection->adopt(std::move(ledger_file), std::move(page_file))) return;
  for_each_open_descriptor([&](int fd) {
    if (is_file(fd, ledger->socket_inode, S_IFSOCK)) add_descriptor(fd, Ref<Connection>::acquire(connection.slot()));
  });
  connection->take_back();
}

}  // namespace

Handover::Handover(Connection::Heir heir, char* const* environment) : heir_(heir) {
  const KeepErrno keep;
  const process::Lock lock;
  is_counted_ = may_change_table();
  if (!is_counted_) {
    heir = Connection::Heir::child;
  } else {
    handovers = std::exchange(counted_in, process::owner) == process::owner ? handovers + 1 : 1;
    table.for_each<EpollSet>([](int fd, EpollSet& set) {
      if (sys(SYS_fcntl, fd, F_GETFD) == 0) set.share();
    });
  }
  const bool has_library = preloads_library(environment) && (heir_ != Connection::Heir::child || !spawn_closes_all);
  table.for_each<Connection>([&](int fd, Connection& connection) {
    if (connection.is_dormant()) return;
    const int escaped_as = connection.escape();
    if (escaped_as < 0 && !survives_exec(fd, connection)) return;
    // A vfork child may have closed the original.
    const bool has_copy = escaped_as >= 0 && heir_ == Connection::Heir::this_process;
    connection.bequeath(has_copy ? escaped_as : fd, heir, has_library);
  });
}

Handover::~Handover() {
  const KeepErrno keep;
  const process::Lock lock;
  if (heir_ == Connection::Heir::child) spawn_closes_all = false;
  const bool is_last = !is_counted_ || --handovers == 0;
  table.for_each<Connection>([&](int /*fd*/, Connection& connection) {
    if (is_last) connection.take_back();
    // After a failed exec, the next directory of PATH is tried.
    if (heir_ == Connection::Heir::child) connection.forget_escape();
  });
}

void Handover::note_spawn_closes_all() { spawn_closes_all = true; }

void adopt_inherited_connections() {
  {
    const process::Lock lock;
    for_each_open_descriptor([](int fd) {
      if (table.at(fd).kind() == Kind::other) adopt_connection(fd);
    });
  }
  give_stdin_the_ring();
}

}  // namespace weft::sockets
