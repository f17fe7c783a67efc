// UCX's settings, as a program and its environment give them, and what they mean to Weft.
#pragma once

#include <cstddef>
#include <optional>

#include "front/ucp/settings/devices.hpp"
#include "front/ucp/settings/variables.hpp"
#include "front/ucp/ucx.hpp"
#include "weft/values.hpp"

// What cannot be read or honoured is thrown for guarded() to catch, with a message that names the variable.
struct ucp_config {
  // Reads each ucx.conf, then `file`, if there is one, then UCX_*, then `prefix`_UCX_*. The last one wins.
  static ucp_config from_environment(const char* prefix = nullptr, const char* file = nullptr);

  // It leaves out whatever a WEFT_* variable sets. `host` is asked only if UCX_NET_DEVICES is set.
  weft::Options options(weft::ucp::NetDevices (*host)() = weft::ucp::NetDevices::of_this_host) const;
  // UCX_RNDV_THRESH, or SIZE_MAX for "inf". Nothing for "auto", or if WEFT_EAGER_LIMIT is set.
  std::optional<std::size_t> rendezvous_threshold() const;

  weft::ucp::UcxVariables variables;
};
