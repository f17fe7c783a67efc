// The environment variables that `weft run` gives its command.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

namespace weft::tool {

// Empty if it is unset.
std::string environment(const std::string& name);

struct Variable {
  std::string name;
  std::string value;
};

// Each call leaves the environment as it is.
class Variables {
 public:
  void set(const std::string& name, const std::string& value) { all_.push_back({name, value}); }
  // A value that the user has set is kept.
  void add_defaults(std::initializer_list<Variable> defaults);
  // Appends those of `items` that the list lacks.
  void extend(const std::string& name, const std::string& separator, const std::vector<std::string>& items);

  const std::vector<Variable>& all() const { return all_; }

 private:
  std::vector<Variable> all_;
};

}  // namespace weft::tool
