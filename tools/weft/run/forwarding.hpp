// Has a launcher pass Weft's variables to every rank, beside those that the user has named.
#pragma once

#include "run/job.hpp"
#include "run/variables.hpp"

namespace weft::tool {

// Open MPI passes a variable to other hosts only if it is named. This names those that are in `variables` by now and
// are not its own, and each setting of Weft's or UCX's.
void forward_through_open_mpi(const Job& job, Variables& variables);

// Mends the options that would undo that, or would keep MPICH's launcher from passing all variables. The environment
// has `variables` by now.
void forward_by_options(const CommandLine& line, const Variables& variables, std::vector<std::string>& command);

}  // namespace weft::tool
