// What one `weft run` leaves in the environment for the next, which the preload starts when the launcher turns up. The
// second must tell the first one's defaults, which it replaces, from the values of the user, which it keeps.
#pragma once

#include <string>
#include <vector>

#include "commands.hpp"
#include "run/variables.hpp"

namespace weft::tool {

class Pending {
 public:
  // Removes the record from the environment, and with it the defaults that nobody has changed since.
  static Pending take();
  // Adds the record of a run that has said `remark` to the `variables` that it is about to set.
  static void record(Via via, const std::string& remark, std::vector<Variable>& variables);

  Via via() const;
  // That, or one of its clauses.
  bool has_said(const std::string& remark) const;

 private:
  std::vector<std::string> fields_;
};

}  // namespace weft::tool
