// Implements arguments.hpp.
#include "front/ucp/calls/arguments.hpp"

namespace weft::ucp {

ucp_request_param_t copy_of(const ucp_request_param_t& param) {
  ucp_request_param_t copy{};
  copy.op_attr_mask = param.op_attr_mask;
  if (has(param, UCP_OP_ATTR_FIELD_FLAGS)) copy.flags = param.flags;
  if (has(param, UCP_OP_ATTR_FIELD_REQUEST)) copy.request = param.request;
  if (has(param, UCP_OP_ATTR_FIELD_CALLBACK)) copy.cb = param.cb;
  if (has(param, UCP_OP_ATTR_FIELD_DATATYPE)) copy.datatype = param.datatype;
  if (has(param, UCP_OP_ATTR_FIELD_USER_DATA)) copy.user_data = param.user_data;
  if (has(param, UCP_OP_ATTR_FIELD_MEMORY_TYPE)) copy.memory_type = param.memory_type;
  if (has(param, UCP_OP_ATTR_FIELD_RECV_INFO)) copy.recv_info = param.recv_info;
  return copy;
}

SocketAddress socket_address(const ucs_sock_addr_t& address) {
  const SocketAddress result = address.addr != nullptr ? SocketAddress(address.addr) : SocketAddress();
  if (result.family() == AF_UNSPEC) refuse(UCS_ERR_INVALID_PARAM, "the socket address is neither IPv4 nor IPv6");
  return result;
}

void write_socket_address(const SocketAddress& address, sockaddr_storage& to) {
  to = {};
  std::memcpy(&to, address.raw(), address.raw_size());
}

}  // namespace weft::ucp
