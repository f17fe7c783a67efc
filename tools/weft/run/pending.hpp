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
  // The record of a run that is about to set `variables`, and has said `remark`.
  static Variable record(Via via, const Variables& variables, const std::string& remark);

  Via via() const;
  // That, or one of its clauses.
  bool has_said(const std::string& remark) const;

 private:
  std::vector<std::string> fields_;
};

}  // namespace weft::tool
