// UCP's functions on listeners and connection requests.
#include "front/ucp/calls/arguments.hpp"

using namespace weft;
using namespace weft::ucp;

ucs_status_t ucp_listener_create(ucp_worker_h worker, const ucp_listener_params_t* params, ucp_listener_h* listener_p) {
  return locked(behind(worker), [&] {
    if (!given(*params, UCP_LISTENER_PARAM_FIELD_SOCK_ADDR)) refuse(UCS_ERR_INVALID_PARAM, "no address is given");
    Listener& listener = behind(worker).listeners().open(socket_address(params->sockaddr), *params);
    *listener_p = reinterpret_cast<ucp_listener_h>(&listener);
  });
}

void ucp_listener_destroy(ucp_listener_h listener) {
  Worker& worker = *behind(listener).worker;
  locked(worker, [&] { worker.listeners().close(behind(listener)); });
}

ucs_status_t ucp_listener_query(ucp_listener_h listener, ucp_listener_attr_t* attr) {
  if (given(*attr, UCP_LISTENER_ATTR_FIELD_SOCKADDR)) write_socket_address(behind(listener).address, attr->sockaddr);
  return UCS_OK;
}

ucs_status_t ucp_listener_reject(ucp_listener_h /*listener*/, ucp_conn_request_h conn_request) {
  const std::unique_ptr<ConnectionRequest> request(reinterpret_cast<ConnectionRequest*>(conn_request));
  return guarded([&] { request->peer.reject(Rejection().bytes()); });
}

ucs_status_t ucp_conn_request_query(ucp_conn_request_h conn_request, ucp_conn_request_attr_t* attr) {
  const auto& request = *reinterpret_cast<const ConnectionRequest*>(conn_request);
  if (given(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR)) {
    write_socket_address(request.sockets.remote, attr->client_address);
  }
  if (given(*attr, UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID)) attr->client_id = request.client_id.value_or(0);
  return UCS_OK;
}
