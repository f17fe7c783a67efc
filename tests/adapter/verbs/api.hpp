// The verbs API without the macros that hide its functions, and how its calls fail.
#pragma once

#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>

#include "adapter/common/commands.hpp"

#undef ibv_get_device_list
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

namespace weft::test::adapter {

[[noreturn]] inline void broken(const char* rule) {
  std::fprintf(stderr, "adapter model: a rule of verbs is broken: %s\n", rule);
  std::abort();
}

inline void require(bool holds, const char* rule) {
  if (!holds) broken(rule);
}

// For calls that return an object.
inline std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

}  // namespace weft::test::adapter
