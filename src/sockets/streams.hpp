// stdio reads inside libc, past the wrappers. A connection that it uses is left to the kernel; but if its ring still
// holds bytes, the program gets a stream that reads through the library.
#pragma once

#include <cstdio>

namespace weft::sockets {

// fdopen().
FILE* open_stream(int fd, const char* mode);

// Descriptor 0 has just become a connection.
void give_stdin_the_ring();

}  // namespace weft::sockets
