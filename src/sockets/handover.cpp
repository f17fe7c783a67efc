#include "sockets/handover.hpp"

#include <cstring>

#include "sockets/descriptors.hpp"
#include "sockets/open_descriptors.hpp"
#include "sockets/streams.hpp"

namespace weft::sockets {
namespace {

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
  if (table.end() == 0) return;
  const KeepErrno keep;
  if (!may_change_table()) heir = Connection::Heir::child;
  const bool has_library = preloads_library(environment);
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
  table.for_each<Connection>([&](int /*fd*/, Connection& connection) {
    connection.take_back();
    // After a failed exec, the next directory of PATH is tried.
    if (heir_ == Connection::Heir::child) connection.forget_escape();
  });
}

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
