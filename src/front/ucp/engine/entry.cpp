// Hands the engine's functions to the shell.
#include <algorithm>
#include <string_view>

#include "front/ucp/shell/functions.hpp"

void* weft_ucp_function(const char* name) {
  struct Entry {
    std::string_view name;
    void* function;
  };
#define WEFT_ENTRY(function, arity) {#function, reinterpret_cast<void*>(function)},
  static const Entry entries[] = {WEFT_UCP_FUNCTIONS(WEFT_ENTRY)};
  const Entry* const found = std::ranges::find(entries, std::string_view(name), &Entry::name);
  return found == std::end(entries) ? nullptr : found->function;
}
