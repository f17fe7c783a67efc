// Whether a worker could start with the settings in force.
#pragma once

#include <optional>

#include "base/settings.hpp"

namespace weft::tool {

// Why it could not. A port in use is no reason, since the server that these settings are for may be what holds it.
std::optional<Error> obstacle_to_start(const Settings& settings);

}  // namespace weft::tool
