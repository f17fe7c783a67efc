// Implements startup.hpp.
#include "startup.hpp"

#include "connect/shared_port.hpp"
#include "link/link.hpp"

namespace weft::tool {

std::optional<Error> obstacle_to_start(const Settings& settings) {
  const Log log = settings.log();
  try {
    allowed_links(settings);
    try_port(settings, log);
  } catch (const Error& error) {
    if (error.code() != Errc::address_in_use) return error;
    log.warn("no further worker can start now: {}", cause(error));
  }
  return std::nullopt;
}

}  // namespace weft::tool
