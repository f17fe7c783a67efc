// What a front end chooses for each of its workers. Everything else comes from the context's settings.
#pragma once

#include <cstddef>
#include <cstdint>

#include "connect/address.hpp"

namespace weft {

struct WorkerConfig {
  bool thread_safe = false;
  std::size_t user_area = 0;   // bytes that each request has for the front end
  bool conversations = false;  // it can request and accept them, with peers that say the same
  bool descriptor = false;     // it opens its fd() at once, so that asking for it cannot fail
  bool stays_armed = false;    // a progress call after prepare_to_sleep() makes that readable, to wake a sleeper
  bool screens = false;        // a dialler waits until an applicant handler has admitted it
  bool warns_of_held = false;  // its user is told of messages that pile up unclaimed
  bool explains = false;       // its front end says why an operation has failed, so the log need not
  // If set, it takes the id and the token of this address, which no other worker may have, and not random ones.
  const Contact* identity = nullptr;
};

// A port that a worker listens on beside its context's.
struct OwnPort {
  std::uint64_t id = 0;
  std::uint16_t number = 0;
};

}  // namespace weft
