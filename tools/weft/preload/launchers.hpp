// What `weft run` and its preload agree on. This needs only libc.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace weft::tool {

// Set while `weft run` has yet to see the job's launcher. Names that begin with WEFT_ would be taken for settings.
constexpr const char* pending_variable = "_WEFT_RUN";
// The file of the launcher that the preload has intercepted.
constexpr const char* intercepted_variable = "_WEFT_RUN_LAUNCHER";

// Whether a program of this file name starts MPI jobs. A suffix does not count, as in mpirun.openmpi.
inline bool is_launcher_name(std::string_view name) {
  constexpr std::array<std::string_view, 6> launchers{"mpirun", "mpiexec", "orterun", "prterun", "oshrun", "srun"};
  name.remove_suffix(name.size() - std::min(name.find('.'), name.size()));  // substr() would need libstdc++
  return std::ranges::find(launchers, name) != launchers.end();
}

}  // namespace weft::tool
