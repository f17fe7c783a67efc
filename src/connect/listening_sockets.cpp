// Implements ListeningSockets.
#include "connect/listening_sockets.hpp"

#include <algorithm>

namespace weft {
namespace {

// While nothing can be accepted, as when descriptors have run out, connections wait in the kernel's backlog.
constexpr Duration accept_retry = 10ms;
constexpr unsigned retries_before_warning = 20;

// Whether accept() has failed for this one connection, or found none.
bool is_passing(int error) {
  return error == EAGAIN || error == EINTR || error == ECONNABORTED || error == EPROTO || error == ENETDOWN ||
         error == ENETUNREACH || error == EHOSTDOWN || error == EHOSTUNREACH;
}

}  // namespace

ListeningSockets::ListeningSockets(const Settings& settings, const Log& log, Reactor& reactor,
                                   std::atomic<std::uint64_t>& drops, Callback on_connection)
    : log_(log), reactor_(reactor), drops_(drops), on_connection_(std::move(on_connection)), resume_(reactor, [this] {
        set_watches();
      }) {
  OpenPort opened = open_port(settings, log);
  port_ = std::move(opened.shared);
  for (Fd& socket : opened.sockets) add(std::move(socket), 0);
}

void ListeningSockets::add_worker(std::uint64_t worker) {
  try {
    add(listen_unix(unix_name(worker)), worker);
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) throw;
    log_.info("peers on this host must use the network: {}", cause(error));
  }
}

void ListeningSockets::remove_worker(std::uint64_t worker) {
  sockets_.remove_if([worker](const Socket& socket) { return socket.worker == worker; });
}

std::uint64_t ListeningSockets::add_port(std::uint64_t worker, std::vector<Fd> sockets) {
  const std::uint64_t id = ++last_port_id_;
  try {
    for (Fd& socket : sockets) add(std::move(socket), worker, id);
  } catch (...) {
    remove_port(id);
    throw;
  }
  return id;
}

void ListeningSockets::remove_port(std::uint64_t id) {
  sockets_.remove_if([id](const Socket& socket) { return socket.own_port == id; });
}

bool ListeningSockets::has_port(std::uint64_t worker) const {
  return std::ranges::any_of(sockets_, [&](const Socket& each) { return each.worker == worker && each.own_port != 0; });
}

void ListeningSockets::pause(bool paused) {
  if (std::exchange(paused_, paused) != paused) set_watches();
}

void ListeningSockets::add(Fd fd, std::uint64_t worker, std::uint64_t own_port) {
  const int listener = fd.get();
  sockets_.emplace_back(worker, own_port, std::move(fd), reactor_,
                        [this, listener](std::uint32_t) { on_ready(listener); });
  if (!accepting()) set_watches();
}

// After a pause there may be room for just one. It goes to the socket that has waited longest, whichever the kernel
// reports first, or a crowd at one socket would shut out those at the others.
void ListeningSockets::on_ready(int listener) {
  if (!accepting()) return;  // the reactor had fetched the event already
  const bool any = std::exchange(resumed_, false);
  for (auto socket = sockets_.begin(); socket != sockets_.end() && accepting(); ++socket) {
    if ((any || socket->fd.get() == listener) && accept_from(socket)) return;
  }
}

// False if it got no connection.
bool ListeningSockets::accept_from(Sockets::iterator listener) {
  try {
    Fd socket([fd = listener->fd.get()] { return accept4(fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!socket) {
      if (!is_passing(errno)) retry_later(errno);
      return false;
    }
    retries_ = 0;
    sockets_.splice(sockets_.end(), sockets_, listener);
    on_connection_(std::move(socket), listener->worker, listener->path());
    return true;
  } catch (const std::bad_alloc&) {
    ++drops_;
    retry_later(ENOMEM);
    return false;
  }
}

// The listener stays readable, so it is left alone for a while.
void ListeningSockets::retry_later(int error) {
  resume_.set(after(accept_retry));
  set_watches();
  if (warned_ || ++retries_ < retries_before_warning) return;
  try {
    log_.warn("connections are waiting to be accepted: {}", errno_text(error));
    warned_ = true;
  } catch (const std::bad_alloc&) {
    retries_ = 0;  // it will be said later
  }
}

void ListeningSockets::set_watches() {
  resumed_ = accepting();
  // EPOLLHUP keeps a socket registered, so that resuming needs no kernel memory.
  for (Socket& socket : sockets_) socket.watch.set(accepting() ? EPOLLIN : EPOLLHUP);
}

}  // namespace weft
