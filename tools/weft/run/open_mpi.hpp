// Puts Open MPI on Weft, by the fastest of its messaging layers (PMLs) that is right for the job.
#pragma once

#include "run/doors.hpp"
#include "run/job.hpp"
#include "run/variables.hpp"

namespace weft::tool {

Remark configure_open_mpi(const Job& job, const Doors& doors, Variables& variables);

// Open MPI passes a variable to other hosts only if it is named. This names those that are in `variables` by now and
// are not its own, and each setting of Weft's or UCX's.
void forward_through_open_mpi(const CommandLine& line, Variables& variables);
// An --mca would replace that list, so this gives it the value that the environment has by now.
void update_forwarding_option(std::vector<std::string>& command);

}  // namespace weft::tool
