// What can be learnt about an installation of Open MPI before its job starts.
#pragma once

#include <optional>
#include <string>

namespace weft::tool {

// Whether the Open MPI that `launcher` belongs to was built with UCX. There is no answer for any other command, such as
// srun or a script.
std::optional<bool> open_mpi_has_ucx(const std::string& launcher);

}  // namespace weft::tool
