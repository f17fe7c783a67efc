// The tables of calls of endpoints and contexts, none of which has them all. No state.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "front/ofi/object.hpp"

namespace weft::provider {

template <class... Slots>
void fill_absent(Slots&... slots) {
  ((slots = slots != nullptr ? slots : static_cast<Slots>(absent)), ...);
}

// These two take the calls that the object has, and fill the other slots, which libfabric calls without looking.

inline fi_ops_ep endpoint_table_with(fi_ops_ep calls = {}) {
  const auto no_option = [](auto... /*arguments*/) { return -FI_ENOPROTOOPT; };
  calls.size = sizeof calls;
  if (calls.getopt == nullptr) calls.getopt = no_option;
  if (calls.setopt == nullptr) calls.setopt = no_option;
  fill_absent(calls.cancel, calls.tx_ctx, calls.rx_ctx, calls.rx_size_left, calls.tx_size_left);
  return calls;
}

inline fi_ops_cm connection_table_with(fi_ops_cm calls = {}) {
  calls.size = sizeof calls;
  fill_absent(calls.setname, calls.getname, calls.getpeer, calls.connect, calls.listen, calls.accept, calls.reject,
              calls.shutdown, calls.join);
  return calls;
}

}  // namespace weft::provider
