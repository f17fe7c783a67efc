// What `weft run --sockets` adds.
#pragma once

#include "run/variables.hpp"

namespace weft::tool {

// Adds the preload and its settings. With `may_start_relay`, starts the relay if the settings name subnets; the process
// must have one thread. Throws Error if the library is missing, or a setting is bad.
void offer_sockets(Variables& variables, bool may_start_relay);

}  // namespace weft::tool
