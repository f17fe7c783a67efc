// What the stand-in for libugni offers to tests, beyond Cray's calls.
#pragma once

#include <cstdint>

namespace weft::test {

// Names the file through which the stand-in's processes meet.
inline constexpr const char* ugni_fabric_variable = "UGNI_STAND_IN_FABRIC";

// From now on, every `period`th call of GNI_`call` in this process does nothing and returns `result`; 0 ends that.
// The call "state" stands for the collection of a completed post, which then shows `result` and loses its data.
// Returns how often the fault that this replaces has struck.
using UgniInject = std::uint64_t(const char* call, std::uint32_t result, std::uint32_t period);
inline constexpr const char* ugni_inject_symbol = "stand_in_inject";

}  // namespace weft::test
