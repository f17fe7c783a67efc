// Passes connections on to a new program. Their ledgers and pages stay open through the exec, and the new program's
// library finds them among its descriptors, so the environment is left alone.
#pragma once

#include "sockets/connection.hpp"

namespace weft::sockets {

// Lives for the length of one exec or spawn.
class Handover {
 public:
  Handover(Connection::Heir heir, char* const* environment);
  Handover(const Handover&) = delete;
  Handover& operator=(const Handover&) = delete;
  ~Handover();

  // This thread's next spawn closes descriptors inside libc, the hidden ones too.
  static void note_spawn_closes_all();

 private:
  Connection::Heir heir_;
  bool is_counted_ = false;
};

// For the library's constructor.
void adopt_inherited_connections();

}  // namespace weft::sockets
