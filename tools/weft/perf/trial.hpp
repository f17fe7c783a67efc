// Running trials in batches, from either side.
#pragma once

#include "perf/perf.hpp"
#include "perf/side.hpp"

namespace weft::tool {

void lead_trials(Side& side, const Plan& plan, const Reporter& report);
// Returns when the leader has no more.
void follow_trials(Side& side);

}  // namespace weft::tool
