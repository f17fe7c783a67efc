// Lists a device's features for `weft info`. It is a separate library, since only it needs libmlx5 and librdmacm.
#pragma once

#include <string_view>
#include <vector>

#include "rdma/config.hpp"
#include "rdma/verbs.hpp"

namespace weft::rdma {

struct Capability {
  std::string_view name;
  bool built;      // the headers of this build offer it
  bool available;  // and so does the device
};

// Some are found by trying them, with short-lived objects that send nothing. Throws Error.
std::vector<Capability> probe_capabilities(ibv_context* context, const Config& config);

}  // namespace weft::rdma
