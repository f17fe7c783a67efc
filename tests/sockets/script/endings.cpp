// Half closes, closes and kills, and what the other end sees of them.
#include <poll.h>
#include <sys/wait.h>

#include <csignal>

#include "sockets/script/script.hpp"

namespace weft::test {
namespace {

void close_all(Script::End& end) {
  for (const int fd : end.fds) must(close(fd), "close");
  end.fds.clear();
}

// The end's last holder is a child, which is killed once it has read and written some more.
void kill_holder(Script& script, Script::End& end) {
  const std::size_t reads = script.below(2) == 0 ? end.in->unread() : script.below(end.in->unread() + 1);
  const std::size_t writes = end.out->ended ? 0 : script.any_size(Script::most_unread - end.out->unread());
  std::mt19937 random(script.random());
  const pid_t child = must(fork(), "fork");
  if (child == 0) {
    read_stream(end.fds[0], end.in->read, reads, random);
    write_stream(end.fds[0], end.out->written, writes, random);
    end.out->written += writes;
    script.settle();
    raise(SIGSTOP);
  }
  must(waitpid(child, nullptr, WUNTRACED), "waitpid");
  close_all(end);
  kill(child, SIGKILL);
  must(waitpid(child, nullptr, 0), "waitpid");
  script.was_shared = true;
}

}  // namespace

void shut_down(Script& script) {
  Script::End& end = script.any_end();
  if (end.out->ended) return;
  observe("shutdown", shutdown(script.any_fd(end), SHUT_WR));
  end.out->ended = true;
  script.settle();
  // With both directions ended, the state that poll() shows waits for the last ACK.
  for (const Script::End& each : script.ends) {
    for (constexpr std::uint8_t closed = 7; end.in->ended && kernel_info(each.fds[0]).tcpi_state != closed;) usleep(20);
  }
}

void end_connection(Script& script) {
  Script::End& gone = script.any_end();
  Script::End& left = script.other(gone);
  if (script.below(2) == 0) drain(script, gone);
  const unsigned how = script.below(4);
  if (how == 0) {
    const linger at_once{1, 0};
    must(setsockopt(gone.fds[0], SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once), "SO_LINGER");
  }
  how == 1 ? kill_holder(script, gone) : close_all(gone);

  const int fd = left.fds[0];
  pollfd one{fd, POLLRDHUP, 0};
  must(poll(&one, 1, -1), "poll");
  // If the socket had several holders, the reset for its unread bytes shows only when this end reads.
  if (!script.was_shared && !gone.out->ended) observe("last events", one.revents);
  drain(script, left);
  char byte = 0;
  for (int times = 0; times < 2; ++times) observe("last read", read(fd, &byte, 1));
  while (write(fd, &byte, 1) == 1) usleep(1000);
  observe("last write", errno == ECONNRESET ? write(fd, &byte, 1) : -1);
  close_all(left);
}

}  // namespace weft::test
