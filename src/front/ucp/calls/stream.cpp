// UCP's byte streams.
#include "front/ucp/calls/arguments.hpp"

using namespace weft;
using namespace weft::ucp;

ucs_status_ptr_t ucp_stream_send_nbx(ucp_ep_h ep, const void* buffer, size_t count, const ucp_request_param_t* param) {
  Endpoint& endpoint = behind(ep);
  return post(endpoint.worker(), *param, Request::Kind::send, [&](Request& request) {
    const ActiveSend send{.flags = Label::stream,
                          .payload = to_send(request, buffer, count, *param),
                          .eager = true,
                          .copy = must_be_immediate(*param)};
    if (declines_copy(endpoint, request, *param, send.payload.size())) return;
    endpoint.start(request, [send](Endpoint& to, Request& own) { send_active(to, own, send); });
  });
}

ucs_status_ptr_t ucp_stream_send_nb(ucp_ep_h ep, const void* buffer, size_t count, ucp_datatype_t datatype,
                                    ucp_send_callback_t cb, unsigned flags) {
  const ucp_request_param_t param = old_param(cb, datatype, flags);
  return ucp_stream_send_nbx(ep, buffer, count, &param);
}

ucs_status_ptr_t ucp_stream_recv_nbx(ucp_ep_h ep, void* buffer, size_t count, size_t* length,
                                     const ucp_request_param_t* param) {
  Endpoint& endpoint = behind(ep);
  Worker& worker = endpoint.worker();
  std::size_t received = 0;
  ucp_request_param_t own = copy_of(*param);
  own.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
  own.recv_info.length = &received;
  void* const result = post(worker, own, Request::Kind::data_receive, [&](Request& request) {
    if (endpoint.closing()) return worker.requests().settle(request, UCS_ERR_CANCELED);
    const Layout room = to_receive(request, buffer, count, own);
    std::size_t unit = is_contiguous(datatype_of(own)) ? element_size(datatype_of(own)) : 1;
    if (has_flag(own, UCP_STREAM_RECV_FLAG_WAITALL)) unit = room.size();
    if (!endpoint.stream().can_fill(room.size(), unit)) {
      if (must_be_immediate(own)) return worker.requests().settle(request, UCS_ERR_NO_RESOURCE);
      worker.endpoints().watch(endpoint);
    }
    endpoint.stream().receive(request, room, unit);
  });
  if (result != nullptr) return result;
  if (length != nullptr) *length = received;
  if (has(*param, UCP_OP_ATTR_FIELD_RECV_INFO)) *param->recv_info.length = received;
  return nullptr;
}

ucs_status_ptr_t ucp_stream_recv_nb(ucp_ep_h ep, void* buffer, size_t count, ucp_datatype_t datatype,
                                    ucp_stream_recv_callback_t cb, size_t* length, unsigned flags) {
  const ucp_request_param_t param = old_param(cb, datatype, flags);
  return ucp_stream_recv_nbx(ep, buffer, count, length, &param);
}

ucs_status_ptr_t ucp_stream_recv_data_nb(ucp_ep_h ep, size_t* length) {
  return locked(behind(ep).worker(), [&]() -> ucs_status_ptr_t {
    const ConstSpan bytes = behind(ep).stream().lend();
    if (bytes.empty()) {
      behind(ep).worker().endpoints().note_readable(
          behind(ep));  // if bytes were held back, the poll reports them again
    } else {
      *length = bytes.size();
    }
    return const_cast<std::byte*>(bytes.data());
  });
}

void ucp_stream_data_release(ucp_ep_h ep, void* data) {
  locked(behind(ep).worker(), [&] { behind(ep).stream().give_back(data); });
}

ssize_t ucp_stream_worker_poll(ucp_worker_h worker, ucp_stream_poll_ep_t* poll_eps, size_t max_eps,
                               unsigned /*flags*/) {
  return locked(behind(worker), [&] {
    std::size_t count = 0;
    for (; count < max_eps; ++count) {
      Endpoint* const endpoint = behind(worker).endpoints().next_readable();
      if (endpoint == nullptr) break;
      poll_eps[count] = {endpoint->handle(), endpoint->user_data(), 0, {}};
    }
    return static_cast<ssize_t>(count);
  });
}
