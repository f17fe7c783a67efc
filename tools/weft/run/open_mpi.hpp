// Puts Open MPI on Weft, by the fastest of its messaging layers (PMLs) that is right for the job.
#pragma once

#include "run/doors.hpp"
#include "run/job.hpp"
#include "run/variables.hpp"

namespace weft::tool {

Remark configure_open_mpi(const Job& job, const Doors& doors, Variables& variables);

}  // namespace weft::tool
