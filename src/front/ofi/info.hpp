// What the provider offers, and the fi_info that says so.
#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <memory>
#include <string>

#include "base/bytes.hpp"

namespace weft::provider {

inline constexpr const char* provider_name = "weft";  // also that of its one fabric and one domain

// Open MPI and MPICH send what fits without asking for a completion, so this is as large as one frame allows.
inline constexpr std::size_t inject_size = 8192;
inline constexpr std::size_t connection_data_size = 256;
inline constexpr std::size_t max_error_data = connection_data_size;  // a rejection's data is an error's
inline constexpr std::size_t max_region_pieces = 256;
// Of a scalable endpoint. Each receive context is a worker.
inline constexpr std::size_t max_transmit_contexts = 256;
inline constexpr std::size_t max_receive_contexts = 64;

// The orders that involve reads and writes. They cost speed, so an endpoint has them only if it asks.
inline constexpr std::uint64_t access_orders =
    FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR |
    FI_ORDER_SAW | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW;

inline constexpr std::uint64_t remote_levels = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
// What may stand in `op_flags`.
inline constexpr std::uint64_t transmit_flags =
    FI_COMPLETION | FI_INJECT | FI_INJECT_COMPLETE | remote_levels | FI_TRIGGER;
inline constexpr std::uint64_t receive_flags = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER;

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

// For the attributes in hints, which may be null.
template <class Attributes>
Attributes or_empty(const Attributes* attributes) {
  return attributes != nullptr ? *attributes : Attributes{};
}

// Refuses one that lacks any of its attributes.
const fi_info& whole(const fi_info* info);
Info copy_info(const fi_info& info);
// Replaces an address, a key or a name in an fi_info, which libfabric will pass to free().
void assign(void*& field, std::size_t& size, ConstSpan bytes);
void assign(char*& field, const std::string& text);

// The authorization key in a domain's, an endpoint's or a region's attributes; empty if there is none.
template <class Attributes>
std::string key_of(const Attributes& attributes) {
  if (attributes.auth_key == nullptr) return {};
  return {reinterpret_cast<const char*>(attributes.auth_key), attributes.auth_key_size};
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags, const fi_info* hints,
             fi_info** result);

}  // namespace weft::provider
