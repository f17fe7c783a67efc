// How contexts and workers start, for both the C++ and the C API.
#pragma once

#include "core/front.hpp"
#include "weft/weft.hpp"

namespace weft {

front::Context open_shared_context(const Options& options);
front::Worker open_worker_in(front::Context context, bool thread_safe, bool screens);
// A worker with a context of its own. It is the only user of that context's regions.
front::Worker open_lone_worker(const Options& options, bool screens);
// For a worker that `screens`. Those who have dialled by now wait, since no callback has run. An empty one is ignored.
void start_screening(front::Worker worker, Screen screen);

}  // namespace weft
