// UCP's functions that create, describe, flush and close endpoints.
#include "base/text.hpp"
#include "front/ucp/calls/arguments.hpp"
#include "front/ucp/client.hpp"
#include "front/ucp/sealed.hpp"

using namespace weft;
using namespace weft::ucp;

namespace {

// The request is used up even if this fails, so its client must be told.
Endpoint& accept(Worker& worker, const ucp_ep_params_t& params) {
  const std::unique_ptr<ConnectionRequest> request(reinterpret_cast<ConnectionRequest*>(params.conn_request));
  if (!request) refuse(UCS_ERR_INVALID_PARAM, "the connection request is null");
  try {
    return worker.listeners().accept(*request, params);
  } catch (...) {
    request->peer.reject(Rejection().bytes());
    throw;
  }
}

Endpoint& create(Worker& worker, const ucp_ep_params_t& params) {
  const unsigned flags = given(params, UCP_EP_PARAM_FIELD_FLAGS) ? params.flags : 0;
  if ((flags & UCP_EP_PARAMS_FLAGS_CLIENT_SERVER) != 0) {
    if (!given(params, UCP_EP_PARAM_FIELD_SOCK_ADDR)) refuse(UCS_ERR_INVALID_PARAM, "a client needs a socket address");
    const SocketAddress server = socket_address(params.sockaddr);
    if (given(params, UCP_EP_PARAM_FIELD_LOCAL_SOCK_ADDR) && params.local_sockaddr.addr != nullptr) {
      process_log().info("ucp_ep_create: local_sockaddr is not used; the kernel's routes choose the source address");
    }
    const bool with_id = (flags & UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID) != 0;
    const auto id = with_id ? std::optional(worker.client_id()) : std::nullopt;
    return worker.endpoints().open(params, [&](Endpoint& endpoint) { dial(endpoint, server, id); });
  }
  if (given(params, UCP_EP_PARAM_FIELD_CONN_REQUEST)) return accept(worker, params);
  if (!given(params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS)) {
    refuse(UCS_ERR_INVALID_PARAM,
           "an endpoint needs a worker's address, a connection request, or UCP_EP_PARAMS_FLAGS_CLIENT_SERVER");
  }
  return worker.endpoints().open(Contact::from_bytes(unseal(Sealed::address, params.address)),
                                 (flags & UCP_EP_PARAMS_FLAGS_NO_LOOPBACK) == 0, params);
}

// The names of links are literals, so they end with a zero.
void write_transports(const Endpoint& endpoint, newer::EpAttr& attr) {
  const std::string_view link = endpoint.peer() ? endpoint.peer().status().link : "";
  attr.transport_count = std::min(attr.transport_count, 1U);
  if (attr.transport_count == 0) return;
  const newer::EpAttr::Transport entry{link.empty() ? "weft" : link.data(), "weft"};
  std::memcpy(attr.transports, &entry, std::min(attr.transport_size, sizeof entry));
}

}  // namespace

ucs_status_t ucp_ep_create(ucp_worker_h worker, const ucp_ep_params_t* params, ucp_ep_h* ep_p) {
  return locked(behind(worker), [&] {
    *ep_p = create(behind(worker), *params).handle();
    behind(worker).note_event();  // as its wiring up is under UCX
    behind(worker).requests().wake_sleeper_if_due();
  });
}

ucs_status_ptr_t ucp_ep_modify_nb(ucp_ep_h ep, const ucp_ep_params_t* params) {
  Endpoint& endpoint = behind(ep);
  return locked(endpoint.worker(), [&]() -> ucs_status_ptr_t {
    if (given(*params, UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_SOCK_ADDR |
                           UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE)) {
      refuse(UCS_ERR_INVALID_PARAM, "an endpoint's peer and its error handling mode cannot be changed");
    }
    endpoint.configure(*params);
    if (endpoint.reports_failure()) endpoint.worker().endpoints().watch(endpoint);
    return nullptr;
  });
}

ucs_status_t ucp_ep_query(ucp_ep_h ep, ucp_ep_attr_t* attr) {
  const Endpoint& endpoint = behind(ep);
  auto& all = *reinterpret_cast<newer::EpAttr*>(attr);
  return locked(endpoint.worker(), [&] {
    if (given(all, UCP_EP_ATTR_FIELD_NAME)) copy_text(endpoint.name(), all.name, sizeof all.name);
    if (given(all, newer::ep_attr_transports)) write_transports(endpoint, all);
    if (given(all, newer::ep_attr_user_data)) all.user_data = endpoint.user_data();
    if (!given(all, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR | UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) return UCS_OK;
    const auto& [local, remote, lease] = endpoint.sockets();
    if (remote.family() == AF_UNSPEC) return UCS_ERR_NOT_CONNECTED;
    if (given(all, UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR)) write_socket_address(remote, all.remote_sockaddr);
    if (!given(all, UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR)) return UCS_OK;
    write_socket_address(local, all.local_sockaddr);
    return local.family() != AF_UNSPEC ? UCS_OK : UCS_ERR_NOT_CONNECTED;
  });
}

void ucp_ep_print_info(ucp_ep_h ep, FILE* stream) {
  const Endpoint& endpoint = behind(ep);
  locked(endpoint.worker(), [&] {
    fmt::print(stream, "#\n# UCP endpoint {} on Weft\n#\n", endpoint.name());
    const std::string text = endpoint.peer() ? endpoint.peer().explain() : "its client has not come yet";
    for (const std::string& line : split(text, "\n")) fmt::print(stream, "#   {}\n", line);
    fmt::print(stream, "#\n");
  });
}

ucs_status_t ucp_ep_evaluate_perf(ucp_ep_h /*ep*/, const ucp_ep_evaluate_perf_param_t* /*param*/,
                                  ucp_ep_evaluate_perf_attr_t* /*attr*/) {
  return guarded([] { refuse(UCS_ERR_UNSUPPORTED, "Weft has no model from which to estimate a transfer's time"); });
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t* param) {
  std::atomic_thread_fence(std::memory_order_seq_cst);  // for the stores through mappings
  return post(behind(ep).worker(), *param, Request::Kind::flush, [&](Request& request) { behind(ep).flush(request); });
}

ucs_status_ptr_t ucp_ep_flush_nb(ucp_ep_h ep, unsigned flags, ucp_send_callback_t cb) {
  const ucp_request_param_t param = old_param(cb, bytes_type, flags);
  return ucp_ep_flush_nbx(ep, &param);
}

ucs_status_t ucp_ep_flush(ucp_ep_h ep) {
  return blocking(behind(ep).worker(), [&] { return ucp_ep_flush_nbx(ep, &no_param); });
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t* param) {
  return post(behind(ep).worker(), *param, Request::Kind::flush,
              [&](Request& request) { behind(ep).close(request, has_flag(*param, UCP_EP_CLOSE_FLAG_FORCE)); });
}

ucs_status_ptr_t ucp_ep_close_nb(ucp_ep_h ep, unsigned mode) {
  const ucp_request_param_t param =
      old_param(ucp_send_callback_t{}, bytes_type, mode == UCP_EP_CLOSE_MODE_FORCE ? UCP_EP_CLOSE_FLAG_FORCE : 0);
  return ucp_ep_close_nbx(ep, &param);
}

ucs_status_ptr_t ucp_disconnect_nb(ucp_ep_h ep) { return ucp_ep_close_nbx(ep, &no_param); }

void ucp_ep_destroy(ucp_ep_h ep) {
  blocking(behind(ep).worker(), [&] { return ucp_disconnect_nb(ep); });
}
