// What a front end chooses for each of its workers. Everything else comes from the context's settings.
#pragma once

#include <cstddef>

namespace weft {

struct WorkerConfig {
  bool thread_safe = false;
  std::size_t user_area = 0;   // bytes that each request has for the front end
  bool conversations = false;  // it can request and accept them, with peers that say the same
  bool descriptor = false;     // it opens its fd() at once, so that asking for it cannot fail
  bool screens = false;        // a dialler waits until an applicant handler has admitted it
  bool warns_of_held = false;  // its user is told of messages that pile up unclaimed
};

}  // namespace weft
