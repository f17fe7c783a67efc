// The calls of stdio that take or close a descriptor.
#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/streams.hpp"

namespace weft::sockets::wrap {
namespace {

void leave_to_stdio(int fd, Directions directions) {
  const Reason reason = fd <= STDERR_FILENO ? Reason::standard : Reason::stdio;
  if (const Ref<Connection> connection = table.find<Connection>(fd)) connection->pin(directions, reason);
}

// The stream's last bytes are written, and its descriptor is closed, inside libc.
void before_closing(FILE* stream) {
  if (stream == nullptr) return;
  const KeepErrno keep;
  const int fd = fileno_unlocked(stream);
  leave_to_stdio(fd, outgoing);
  forget_descriptor(fd);
}

}  // namespace

WEFT_WRAPPER(FILE*, fdopen, (int fd, const char* mode)) { return open_stream(fd, mode); }

WEFT_WRAPPER(int, fclose, (FILE * stream)) {
  before_closing(stream);
  return real::fclose(stream);
}

WEFT_WRAPPER(FILE*, freopen, (const char* path, const char* mode, FILE* stream)) {
  before_closing(stream);
  return real::freopen(path, mode, stream);
}

WEFT_WRAPPER(FILE*, freopen64, (const char* path, const char* mode, FILE* stream)) {
  before_closing(stream);
  return real::freopen64(path, mode, stream);
}

WEFT_WRAPPER(int, vdprintf, (int fd, const char* format, va_list arguments)) {
  leave_to_stdio(fd, outgoing);
  return real::vdprintf(fd, format, arguments);
}

WEFT_WRAPPER(int, __vdprintf_chk, (int fd, int flag, const char* format, va_list arguments)) {
  leave_to_stdio(fd, outgoing);
  return real::__vdprintf_chk(fd, flag, format, arguments);
}

WEFT_WRAPPER(int, dprintf, (int fd, const char* format, ...)) {
  va_list arguments;
  va_start(arguments, format);
  const int result = vdprintf(fd, format, arguments);
  va_end(arguments);
  return result;
}

WEFT_WRAPPER(int, __dprintf_chk, (int fd, int flag, const char* format, ...)) {
  va_list arguments;
  va_start(arguments, format);
  const int result = __vdprintf_chk(fd, flag, format, arguments);
  va_end(arguments);
  return result;
}

}  // namespace weft::sockets::wrap
