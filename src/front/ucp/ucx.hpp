// UCX's headers, and what UCX 1.22 has added to those of 1.13, the oldest that Weft builds with. UCP only ever appends
// fields and flags. A caller's structure may be shorter than ours, so a field is touched only if its mask bit is set.
#pragma once

#include <ucp/api/ucp.h>

#include <cstddef>
#include <cstdint>

#if UCP_API_VERSION < UCP_VERSION(1, 14)
extern "C" {
struct ucp_memh_pack_params_t {
  std::uint64_t field_mask;
  std::uint64_t flags;
};
struct ucp_memh_buffer_release_params_t;
struct ucp_datatype_attr_t {
  std::uint64_t field_mask;
  std::size_t packed_size;
  const void* buffer;
  std::size_t count;
};
ucs_status_t ucp_memh_pack(ucp_mem_h, const ucp_memh_pack_params_t*, void**, std::size_t*);
void ucp_memh_buffer_release(void*, const ucp_memh_buffer_release_params_t*);
ucs_status_t ucp_dt_query(ucp_datatype_t, ucp_datatype_attr_t*);
}
#endif
#if UCP_API_VERSION < UCP_VERSION(1, 16)
struct ucp_rkey_compare_params_t {
  std::uint64_t field_mask;
};
extern "C" ucs_status_t ucp_rkey_compare(ucp_worker_h, ucp_rkey_h, ucp_rkey_h, const ucp_rkey_compare_params_t*, int*);
#endif

// These have names of their own, so that they hold with any headers.
namespace weft::ucp::newer {

inline constexpr unsigned minor_version = 22;

inline constexpr std::uint64_t feature_device = 1U << 8;
inline constexpr std::uint64_t context_attr_device_counter_size = 1U << 4;
inline constexpr std::uint64_t counter_memory_type = 1U << 0;
inline constexpr std::uint64_t mem_map_exported_memh = 1U << 5;
inline constexpr std::uint64_t memh_pack_flags = 1U << 0;
inline constexpr std::uint64_t memh_pack_export = 1U << 0;
inline constexpr std::uint64_t datatype_attr_packed_size = 1U << 0;
inline constexpr std::uint64_t datatype_attr_buffer = 1U << 1;
inline constexpr std::uint64_t datatype_attr_count = 1U << 2;
inline constexpr std::uint64_t ep_attr_transports = 1U << 3;
inline constexpr std::uint64_t ep_attr_user_data = 1U << 4;

struct ContextAttr {
  std::uint64_t field_mask;
  std::size_t request_size;
  ucs_thread_mode_t thread_mode;
  std::uint64_t memory_types;
  char name[UCP_ENTITY_NAME_MAX];
  std::size_t device_counter_size;
};

struct CounterParams {
  std::uint64_t field_mask;
  ucs_memory_type_t memory_type;
  ucp_mem_h memh;
};

struct EpAttr {
  struct Transport {
    const char* transport_name;
    const char* device_name;
  };

  std::uint64_t field_mask;
  char name[UCP_ENTITY_NAME_MAX];
  sockaddr_storage local_sockaddr;
  sockaddr_storage remote_sockaddr;
  void* transports;  // the caller's array of Transport, whose entries may be shorter or longer
  unsigned transport_count;
  std::size_t transport_size;
  void* user_data;
};

// UCS_MEMORY_TYPE_UNKNOWN follows the last type, so its value depends on the headers that a program was built with.
constexpr unsigned unknown_memory_type(unsigned minor) {
  if (minor < 16) return 5;
  if (minor < 17) return 6;
  return minor < 21 ? 9 : 10;
}

}  // namespace weft::ucp::newer

// The host's half of the device API. Its header is not among those that ucp.h includes.
extern "C" {
ucs_status_t ucp_device_counter_init(ucp_worker_h, const weft::ucp::newer::CounterParams*, void*);
std::uint64_t ucp_device_counter_read(ucp_worker_h, const weft::ucp::newer::CounterParams*, void*);
ucs_status_t ucp_device_local_mem_list_create(const void*, void**);
ucs_status_t ucp_device_remote_mem_list_create(const void*, void**);
std::uint32_t ucp_device_get_mem_list_length(const void*);
void ucp_device_mem_list_release(void*);
}
