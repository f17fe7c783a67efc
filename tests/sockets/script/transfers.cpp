// Single reads and writes, in all their spellings.
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "sockets/script/script.hpp"

extern "C" ssize_t __read_chk(int fd, void* bytes, std::size_t size, std::size_t room);
extern "C" ssize_t __recv_chk(int fd, void* bytes, std::size_t size, std::size_t room, int flags);

namespace weft::test {
namespace {

// Some pieces are empty.
std::vector<iovec> cut(Script& script, std::span<char> bytes) {
  std::vector<iovec> pieces;
  for (unsigned cuts = script.below(script.below(10) == 0 ? 100 : 4); cuts != 0; --cuts) {
    const std::size_t size = script.below(bytes.size() / cuts + 1);
    pieces.push_back({bytes.data(), size});
    bytes = bytes.subspan(size);
  }
  pieces.push_back({bytes.data(), bytes.size()});
  return pieces;
}

long send_from_file(int fd, std::span<const char> bytes) {
  const int file = must(memfd_create("script", MFD_CLOEXEC), "memfd_create");
  must(pwrite(file, bytes.data(), bytes.size(), 0), "pwrite");
  const long result = sendfile(fd, file, nullptr, bytes.size());
  const int error = errno;
  close(file);
  errno = error;
  return result;
}

long write_somehow(Script& script, int fd, std::span<char> bytes) {
  std::vector<iovec> pieces = cut(script, bytes);
  const int count = static_cast<int>(pieces.size());
  mmsghdr message{.msg_hdr = {.msg_iov = pieces.data(), .msg_iovlen = pieces.size()}};
  switch (script.below(12)) {
    case 0: return send(fd, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    case 1: return sendto(fd, bytes.data(), bytes.size(), 0, nullptr, 0);
    case 2: return writev(fd, pieces.data(), count);
    case 3: return pwritev64v2(fd, pieces.data(), count, -1, 0);
    case 4: return sendmsg(fd, &message.msg_hdr, 0);
    case 5: return sendmmsg(fd, &message, 1, 0) == 1 ? message.msg_len : -1L;
    case 6: return syscall(SYS_write, fd, bytes.data(), bytes.size());
    case 7: return script.below(4) == 0 ? send_from_file(fd, bytes) : send(fd, bytes.data(), bytes.size(), MSG_EOR);
    default: return write(fd, bytes.data(), bytes.size());
  }
}

// `flags` is 0 or MSG_DONTWAIT, which the calls without flags get from the descriptor.
long read_somehow(Script& script, int fd, std::span<char> bytes, int flags) {
  std::vector<iovec> pieces = cut(script, bytes);
  const int count = static_cast<int>(pieces.size());
  sockaddr_storage from{};
  mmsghdr message{.msg_hdr = {&from, sizeof from, pieces.data(), pieces.size(), nullptr, 0, -1}};
  const auto with_fields = [&](long result) {
    if (result >= 0) observe("fields", message.msg_hdr.msg_namelen + (message.msg_hdr.msg_flags == -1 ? 1000 : 0));
    return result;
  };
  const auto without_flags = [&](auto call) {
    int nonblocking = flags != 0 ? 1 : 0;
    must(script.below(2) == 0 ? ioctl(fd, FIONBIO, &nonblocking) : fcntl(fd, F_SETFL, nonblocking * O_NONBLOCK),
         "fcntl");
    const long result = call();
    const int error = errno;
    must(fcntl64(fd, F_SETFL, 0), "fcntl");
    errno = error;
    return result;
  };
  switch (script.below(10)) {
    case 0: return without_flags([&] { return readv(fd, pieces.data(), count); });
    case 1: return without_flags([&] { return __read_chk(fd, bytes.data(), bytes.size(), bytes.size()); });
    case 2: return without_flags([&] { return syscall(SYS_read, fd, bytes.data(), bytes.size()); });
    case 3: return without_flags([&] { return read(fd, bytes.data(), bytes.size()); });
    case 4: return preadv64v2(fd, pieces.data(), count, -1, flags != 0 ? RWF_NOWAIT : 0);
    case 5: return with_fields(recvmsg(fd, &message.msg_hdr, flags));
    case 6: return with_fields(recvmmsg(fd, &message, 1, flags, nullptr) == 1 ? message.msg_len : -1L);
    case 7:
      return with_fields(recvfrom(fd, bytes.data(), bytes.size(), flags, reinterpret_cast<sockaddr*>(&from),
                                  &message.msg_hdr.msg_namelen));
    case 8: return __recv_chk(fd, bytes.data(), bytes.size(), bytes.size(), flags);
    default: return recv(fd, bytes.data(), bytes.size(), flags);
  }
}

// splice() may return less than there is.
void read_through_pipe(int fd, std::span<char> bytes) {
  std::array<int, 2> ends{};
  must(pipe2(ends.data(), O_CLOEXEC), "pipe2");
  while (!bytes.empty()) {
    const long size = must(splice(fd, nullptr, ends[1], nullptr, bytes.size(), 0), "splice");
    bytes = bytes.subspan(must(read(ends[0], bytes.data(), size), "read"));
  }
  for (const int end : ends) close(end);
}

void read_through_stdio(int fd, std::span<char> bytes) {
  FILE* const stream = fdopen(must(fcntl(fd, F_DUPFD_CLOEXEC, 0), "fcntl"), "r");
  observe("fread", static_cast<long>(std::fread(bytes.data(), 1, bytes.size(), stream)));
  std::fclose(stream);
}

}  // namespace

std::vector<char> stream_bytes(std::uint64_t position, std::size_t size) {
  std::vector<char> bytes(size);
  for (char& byte : bytes) byte = stream_byte(position++);
  return bytes;
}

void check_stream(std::uint64_t position, std::span<const char> bytes) {
  for (const char byte : bytes) {
    if (byte == stream_byte(position++)) continue;
    observe("a wrong byte at", static_cast<long>(position - 1));
    std::abort();
  }
}

void write_some(Script& script) {
  const Script::End& end = script.any_end();
  const std::size_t size = script.any_size(Script::most_unread - end.out->unread());
  if (size == 0) return;
  std::vector<char> bytes = stream_bytes(end.out->written, size);
  const long result = write_somehow(script, script.any_fd(end), bytes);
  observe("write", result);
  end.out->written += std::max(result, 0L);
  script.settle();
}

void read_some(Script& script) {
  const Script::End& end = script.any_end();
  const int fd = script.any_fd(end);
  std::vector<char> bytes(script.below(2) == 0 ? Script::most_unread : script.any_size(Script::most_unread));
  const bool is_all_there = bytes.size() <= end.in->unread() || end.in->ended;
  const int flags = end.in->unread() == 0 || script.below(2) == 0 ? MSG_DONTWAIT : 0;
  const int all = MSG_WAITALL | (is_all_there ? 0 : MSG_DONTWAIT);
  long result = 0;
  const unsigned how = script.below(16);
  if (how == 0) {
    int count = 0;
    return observe("FIONREAD", ioctl(fd, FIONREAD, &count) == 0 ? count : -1);
  }
  if (how == 1)
    return observe("empty read", script.below(2) == 0 ? read(fd, bytes.data(), 0) : recv(fd, bytes.data(), 0, flags));
  if (how <= 3) {
    observe("peek", result = recv(fd, bytes.data(), bytes.size(), MSG_PEEK | (how == 2 ? flags : all)));
    return check_stream(end.in->read, std::span(bytes).first(std::max(result, 0L)));
  }
  if (how == 4) {
    observe("discard", result = recv(fd, bytes.data(), bytes.size(), MSG_TRUNC | flags));
  } else {
    observe("read",
            result = how == 5 ? recv(fd, bytes.data(), bytes.size(), all) : read_somehow(script, fd, bytes, flags));
    check_stream(end.in->read, std::span(bytes).first(std::max(result, 0L)));
  }
  end.in->read += std::max(result, 0L);
}

void drain(Script& script, Script::End& end) {
  std::mt19937 random(script.random());
  read_stream(end.fds[0], end.in->read, end.in->unread(), random);
  end.in->read = end.in->written;
}

// The first descriptor stays, since the epoll sets know the socket by it.
void copy_or_close(Script& script) {
  Script::End& end = script.any_end();
  const int fd = script.any_fd(end);
  if (end.fds.size() > 1 && script.below(2) == 0) {
    const int last = end.fds.back();
    end.fds.pop_back();
    return observe("close", script.below(2) == 0 ? close(last) : close_range(last, last, 0));
  }
  const int copy =
      must(script.below(2) == 0 ? dup(STDOUT_FILENO) : fcntl(script.other(end).fds[0], F_DUPFD, 100), "dup");
  end.fds.push_back(must(dup3(fd, copy, O_CLOEXEC), "dup3"));
}

// Calls after which a connection, or one of its directions, is the kernel's.
void leave_the_ring(Script& script) {
  Script::End& end = script.any_end();
  const int fd = script.any_fd(end);
  const unsigned how = script.below(5);
  if (how <= 1) {
    std::vector<char> bytes(end.in->unread());
    (how == 0 ? read_through_pipe : read_through_stdio)(fd, bytes);
    check_stream(end.in->read, bytes);
    end.in->read = end.in->written;
  } else if (how == 2 && !end.out->ended && end.out->unread() < Script::most_unread) {
    observe("dprintf", dprintf(fd, "%c", stream_byte(end.out->written++)));
    script.settle();
  } else if (how == 3) {
    drain(script, end);
    end.fds.push_back(pass_in_message(fd));
    script.was_shared = true;
  } else {
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 2);
    drain(script, end);
    set_option(fd, SOL_SOCKET, SO_RCVLOWAT, 1);
  }
}

}  // namespace weft::test
