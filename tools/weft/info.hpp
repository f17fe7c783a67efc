// Which links work on this host.
#pragma once

#include <string>
#include <vector>

#include "base/settings.hpp"

namespace weft::tool {

struct LinkStatus {
  std::string name;
  bool usable;
  std::string detail;  // its description, or why it cannot be used
};

// Starts each link of the table as a worker with these settings would, and stops it again.
std::vector<LinkStatus> survey_links(const Settings& settings);

}  // namespace weft::tool
