// Puts MPICH, and Intel MPI which descends from it, on Weft. Their launcher passes all variables to other hosts.
#pragma once

#include "run/doors.hpp"
#include "run/job.hpp"
#include "run/variables.hpp"

namespace weft::tool {

Remark configure_mpich(const Job& job, const Doors& doors, Variables& variables);
Remark configure_intel_mpi(const Job& job, const Doors& doors, Variables& variables);

}  // namespace weft::tool
