#include "ucp/handles.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <ostream>
#include <stdexcept>

#include "ucp/operation.hpp"

// ucs_status_string() is not in libucp.
void PrintTo(ucs_status_t status, std::ostream* out) { *out << "ucs_status_t " << static_cast<int>(status); }

namespace weft::test::ucx {
namespace {

thread_local std::vector<ucp_worker_h> own_workers;

template <class Address>
Place place_of(const Address& address) {
  Place place;
  reinterpret_cast<Address&>(place.storage) = address;
  return place;
}

void enter_and_leave(ucp_worker_h worker) {
  ucp_tag_recv_info_t unused;
  ucp_tag_probe_nb(worker, 0, 0, 0, &unused);
}

}  // namespace

void require(ucs_status_t status, const char* call) {
  if (status != UCS_OK) throw std::runtime_error(std::string(call) + " gave status " + std::to_string(status));
}

unsigned progress() {
  unsigned events = 0;
  for (ucp_worker_h worker : own_workers) events += ucp_worker_progress(worker);
  return events;
}

void until(const std::function<bool()>& condition) {
  for (int idle = 0; !condition();) {
    idle = progress() == 0 ? idle + 1 : 0;
    if (idle > 50) usleep(50);  // the machine may have fewer cores than the test has threads
  }
}

Context::Context()
    : Context({.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_REQUEST_SIZE | UCP_PARAM_FIELD_REQUEST_INIT |
                             UCP_PARAM_FIELD_MT_WORKERS_SHARED,
               .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO32 | UCP_FEATURE_AMO64 |
                           UCP_FEATURE_WAKEUP | UCP_FEATURE_STREAM | UCP_FEATURE_AM,
               .request_size = sizeof(Operation*),
               .request_init = [](void* request) { *static_cast<Operation**>(request) = nullptr; },
               .mt_workers_shared = 1}) {}

Context::Context(const ucp_params_t& params, const ucp_config_t* config) {
  require(ucp_init(&params, config, &handle_), "ucp_init");
}

std::size_t Context::request_size() const {
  ucp_context_attr_t attr{.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
  require(ucp_context_query(handle_, &attr), "ucp_context_query");
  return attr.request_size;
}

Worker::Worker(ucp_context_h context, const ucp_worker_params_t& params) {
  require(ucp_worker_create(context, &params, &handle_), "ucp_worker_create");
  own_workers.push_back(handle_);
}

Worker::~Worker() {
  std::erase(own_workers, handle_);
  ucp_worker_destroy(handle_);
}

std::string Worker::address() const {
  ucp_address_t* address = nullptr;
  std::size_t size = 0;
  require(ucp_worker_get_address(handle_, &address, &size), "ucp_worker_get_address");
  std::string copy(reinterpret_cast<const char*>(address), size);
  ucp_worker_release_address(handle_, address);
  return copy;
}

Place Place::at(const char* ipv4, std::uint16_t port) {
  return place_of(sockaddr_in{AF_INET, htons(port), {inet_addr(ipv4)}});
}

Place Place::loopback_ipv6(std::uint16_t port) {
  return place_of(sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback});
}

std::string Place::str() const {
  return inet_ntoa(reinterpret_cast<const sockaddr_in&>(storage).sin_addr) + (":" + std::to_string(port()));
}

// Both families keep it at the same offset.
std::uint16_t Place::port() const { return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port); }

ucs_sock_addr_t Place::view() const {
  const socklen_t size = storage.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  return {reinterpret_cast<const sockaddr*>(&storage), size};
}

ucp_ep_params_t to_worker(const std::string& address) {
  return {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
          .address = reinterpret_cast<const ucp_address_t*>(address.data())};
}

ucp_ep_params_t to_listener(const Place& place, unsigned flags) {
  return {.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_FLAGS | UCP_EP_PARAM_FIELD_SOCK_ADDR,
          .err_mode = UCP_ERR_HANDLING_MODE_PEER,
          .flags = flags | UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
          .sockaddr = place.view()};
}

ucp_ep_params_t from_request(ucp_conn_request_h request) {
  return {.field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_CONN_REQUEST,
          .err_mode = UCP_ERR_HANDLING_MODE_PEER,
          .conn_request = request};
}

Endpoint::Endpoint(ucp_worker_h worker, ucp_ep_params_t params) {
  params.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLER | UCP_EP_PARAM_FIELD_USER_DATA;
  params.user_data = params.err_handler.arg = this;
  params.err_handler.cb = [](void* arg, ucp_ep_h endpoint, ucs_status_t status) {
    Endpoint& self = *static_cast<Endpoint*>(arg);
    if (endpoint != self.handle_) throw std::logic_error("an error handler was given another endpoint");
    ++self.errors;
    self.error = status;
    if (self.on_error) self.on_error();
  };
  require(ucp_ep_create(worker, &params, &handle_), "ucp_ep_create");
}

Endpoint::~Endpoint() {
  if (open_) close(UCP_EP_CLOSE_FLAG_FORCE);
}

ucp_ep_h Endpoint::take() {
  open_ = false;
  return handle_;
}

ucs_status_t Endpoint::close(std::uint32_t flags) {
  Operation closing;
  return closing.start(ucp_ep_close_nbx(take(), closing.flags(flags).sending())).wait();
}

ucs_status_t Endpoint::flush() const {
  Operation flushing;
  return flushing.start(ucp_ep_flush_nbx(handle_, flushing.sending())).wait();
}

ucs_status_t Endpoint::await_error() const {
  until([this] { return errors > 0; });
  return error;
}

Listener::Listener(ucp_worker_h worker, const Place& place) {
  const auto collect = [](ucp_conn_request_h request, void* self) {
    static_cast<Listener*>(self)->on_request(request);
  };
  const ucp_listener_params_t params{
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
      .sockaddr = place.view(),
      .conn_handler = {collect, this}};
  require(ucp_listener_create(worker, &params, &handle_), "ucp_listener_create");
}

Place Listener::place() const {
  ucp_listener_attr_t attr{.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
  require(ucp_listener_query(handle_, &attr), "ucp_listener_query");
  return {attr.sockaddr};
}

ucp_conn_request_h Listener::next() {
  until([this] { return !requests.empty(); });
  ucp_conn_request_h first = requests.front();
  requests.erase(requests.begin());
  return first;
}

ucp_mem_map_params_t mapping(std::span<std::byte> bytes) {
  return {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
          .address = bytes.data(),
          .length = bytes.size()};
}

ucp_mem_map_params_t allocation(std::size_t size) {
  return {.field_mask = UCP_MEM_MAP_PARAM_FIELD_LENGTH | UCP_MEM_MAP_PARAM_FIELD_FLAGS,
          .length = size,
          .flags = UCP_MEM_MAP_ALLOCATE};
}

Memory::Memory(ucp_context_h context, const ucp_mem_map_params_t& params) : context_(context) {
  require(ucp_mem_map(context, &params, &handle_), "ucp_mem_map");
}

std::span<std::byte> Memory::bytes() const {
  ucp_mem_attr_t attr{.field_mask = UCP_MEM_ATTR_FIELD_ADDRESS | UCP_MEM_ATTR_FIELD_LENGTH};
  require(ucp_mem_query(handle_, &attr), "ucp_mem_query");
  return {static_cast<std::byte*>(attr.address), attr.length};
}

std::string Memory::packed_key() const {
  void* buffer = nullptr;
  std::size_t size = 0;
  require(ucp_rkey_pack(context_, handle_, &buffer, &size), "ucp_rkey_pack");
  std::string copy(static_cast<const char*>(buffer), size);
  ucp_rkey_buffer_release(buffer);
  return copy;
}

Data peek(ucp_worker_h target, std::span<const std::byte> bytes) {
  Data copy(bytes.size());
  poke(target, copy, bytes);
  return copy;
}

void poke(ucp_worker_h target, std::span<std::byte> bytes, std::span<const std::byte> values) {
  enter_and_leave(target);
  std::ranges::copy(values, bytes.begin());
  enter_and_leave(target);
}

Key::Key(ucp_ep_h endpoint, const std::string& packed) {
  require(ucp_ep_rkey_unpack(endpoint, packed.data(), &handle_), "ucp_ep_rkey_unpack");
}

Handler::Handler(ucp_worker_h worker, unsigned id, Function function, std::uint32_t flags)
    : function_(std::move(function)) {
  const auto call = [](void* arg, const void* header, std::size_t header_length, void* data, std::size_t length,
                       const ucp_am_recv_param_t* param) {
    Handler& self = *static_cast<Handler*>(arg);
    ++self.calls;
    return self.function_({{static_cast<const std::byte*>(header), header_length}, data, length, *param});
  };
  const ucp_am_handler_param_t param{.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                                                   UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                     .id = id,
                                     .flags = flags | UCP_AM_FLAG_WHOLE_MSG,
                                     .cb = call,
                                     .arg = this};
  require(ucp_worker_set_am_recv_handler(worker, &param), "ucp_worker_set_am_recv_handler");
}

}  // namespace weft::test::ucx
