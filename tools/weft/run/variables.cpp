#include "run/variables.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"

namespace weft::tool {

std::string environment(const std::string& name) {
  const char* const value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

void Variables::add_defaults(std::initializer_list<Variable> defaults) {
  for (const auto& [name, value] : defaults) {
    const std::string chosen = environment(name);
    all_.push_back({name, chosen.empty() ? value : chosen});
  }
}

void Variables::extend(const std::string& name, const std::string& separator, const std::vector<std::string>& items) {
  std::string list = environment(name);
  for (const std::string& item : items) {
    if (std::ranges::count(split(list, separator.c_str()), item) == 0) list += (list.empty() ? "" : separator) + item;
  }
  all_.push_back({name, list});
}

}  // namespace weft::tool
