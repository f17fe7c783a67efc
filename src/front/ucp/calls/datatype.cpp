// UCP's functions on datatypes.
#include "front/ucp/calls/arguments.hpp"

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_dt_create_generic(const ucp_generic_dt_ops_t* ops, void* context, ucp_datatype_t* datatype_p) {
  return guarded(
      [&] { *datatype_p = reinterpret_cast<std::uintptr_t>(new GenericType{*ops, context}) | UCP_DATATYPE_GENERIC; });
}

void ucp_dt_destroy(ucp_datatype_t datatype) { delete GenericType::of(datatype); }

ucs_status_t ucp_dt_query(ucp_datatype_t datatype, ucp_datatype_attr_t* attr) {
  return guarded([&] {
    if (!given(*attr, newer::datatype_attr_packed_size)) return;
    const std::size_t count = given(*attr, newer::datatype_attr_count) ? attr->count : 1;
    const bool has_buffer = given(*attr, newer::datatype_attr_buffer);
    if (!has_buffer && !is_contiguous(datatype)) refuse(UCS_ERR_INVALID_PARAM, "this datatype's size needs a buffer");
    const GenericType* const generic = GenericType::of(datatype);
    if (generic == nullptr) {
      attr->packed_size = layout_of(has_buffer ? attr->buffer : nullptr, count, datatype).size();
      return;
    }
    void* const state = generic->ops.start_pack(generic->context, attr->buffer, count);
    attr->packed_size = generic->ops.packed_size(state);
    generic->ops.finish(state);
  });
}
