// Implements context.hpp.
#include "front/ucp/context.hpp"

#include "front/ucp/status.hpp"

namespace weft::ucp {
namespace {

Setup setup_of(unsigned api_minor, const ucp_params_t& params, const ucp_config& config) {
  const std::uint64_t features = given(params, UCP_PARAM_FIELD_FEATURES) ? params.features : 0;
  RequestArea area;
  if (given(params, UCP_PARAM_FIELD_REQUEST_SIZE)) area.size = params.request_size;
  if (given(params, UCP_PARAM_FIELD_REQUEST_INIT)) area.init = params.request_init;
  if (given(params, UCP_PARAM_FIELD_REQUEST_CLEANUP)) area.cleanup = params.request_cleanup;
  if (area.size > UINT32_MAX) refuse(UCS_ERR_INVALID_PARAM, "a request_size of {} bytes is too large", area.size);
  return {config.options(), config.rendezvous_threshold(), features, area, newer::unknown_memory_type(api_minor)};
}

}  // namespace

void Setup::check_memory_type(ucs_memory_type_t type) const {
  const auto number = static_cast<unsigned>(type);
  if (type == UCS_MEMORY_TYPE_HOST || number == unknown_memory_type) return;
  refuse(UCS_ERR_UNSUPPORTED, "Weft reaches host memory only, and not memory of type {}", number);
}

Context::Context(unsigned api_minor, const ucp_params_t& params, const ucp_config& config)
    : setup_(setup_of(api_minor, params, config)),
      name_(name_or_address(given(params, UCP_PARAM_FIELD_NAME) ? params.name : nullptr, this)),
      shared_by_threads_(given(params, UCP_PARAM_FIELD_MT_WORKERS_SHARED) && params.mt_workers_shared != 0),
      registry_(front::Registry::open(false)),
      core_(front::Context::open(setup_.options, *registry_)) {}

std::string name_or_address(const char* name, const void* object) {
  return name != nullptr ? name : fmt::format("{}", object);
}

}  // namespace weft::ucp
