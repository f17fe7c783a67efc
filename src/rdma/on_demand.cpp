// Takes the place of libibverbs in a library that must not load it needlessly: a program that brings its own, and loads
// it later, would get the system's instead. Each function throws Error if it cannot reach the real one.
#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <filesystem>

#include "base/error.hpp"
#include "base/forward.hpp"

namespace weft::rdma {
namespace {

// A container may show either directory without the other.
bool host_has_device() {
  const auto has_entries = [](const char* directory) {
    std::error_code error;
    return !std::filesystem::is_empty(directory, error) && !error;
  };
  return has_entries("/sys/class/infiniband") || has_entries("/dev/infiniband");
}

// What the process already has comes first, as it would for a linked library.
void* verbs_function(const char* name) {
  if (void* const present = dlsym(RTLD_DEFAULT, name)) return present;
  if (dlsym(RTLD_DEFAULT, "ibv_get_device_list") == nullptr && !host_has_device()) {
    fail(Errc::unsupported, "no RDMA device: there is none in /sys/class/infiniband or /dev/infiniband");
  }
  void* const library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) fail(Errc::unsupported, "RDMA needs libibverbs, of rdma-core 36 or later: {}", dlerror());
  return function;
}

template <class Function>
Function* find_in_verbs(const char* name) {
  return reinterpret_cast<Function*>(verbs_function(name));
}

}  // namespace
}  // namespace weft::rdma

#define WEFT_VERB(name, arity) WEFT_FORWARD(name, arity, weft::rdma::find_in_verbs, [[gnu::visibility("hidden")]])
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
WEFT_VERB(_ibv_query_gid_ex, 6)
WEFT_VERB(ibv_ack_async_event, 1)
WEFT_VERB(ibv_ack_cq_events, 2)
WEFT_VERB(ibv_alloc_pd, 1)
WEFT_VERB(ibv_close_device, 1)
WEFT_VERB(ibv_create_ah, 2)
WEFT_VERB(ibv_create_comp_channel, 1)
WEFT_VERB(ibv_create_cq, 5)
WEFT_VERB(ibv_create_qp, 2)
WEFT_VERB(ibv_create_srq, 2)
WEFT_VERB(ibv_dealloc_pd, 1)
WEFT_VERB(ibv_dereg_mr, 1)
WEFT_VERB(ibv_destroy_ah, 1)
WEFT_VERB(ibv_destroy_comp_channel, 1)
WEFT_VERB(ibv_destroy_cq, 1)
WEFT_VERB(ibv_destroy_qp, 1)
WEFT_VERB(ibv_destroy_srq, 1)
WEFT_VERB(ibv_event_type_str, 1)
WEFT_VERB(ibv_fork_init, 0)
WEFT_VERB(ibv_free_device_list, 1)
WEFT_VERB(ibv_get_async_event, 2)
WEFT_VERB(ibv_get_cq_event, 3)
WEFT_VERB(ibv_get_device_list, 1)
WEFT_VERB(ibv_get_device_name, 1)
WEFT_VERB(ibv_is_fork_initialized, 0)
WEFT_VERB(ibv_modify_qp, 3)
WEFT_VERB(ibv_open_device, 1)
WEFT_VERB(ibv_query_device, 2)
WEFT_VERB(ibv_query_pkey, 4)
WEFT_VERB(ibv_query_port, 3)
WEFT_VERB(ibv_reg_mr_iova2, 5)
WEFT_VERB(ibv_wc_status_str, 1)
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
