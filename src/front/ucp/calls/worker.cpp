// UCP's functions on workers.
#include "base/text.hpp"
#include "front/ucp/calls/arguments.hpp"
#include "front/ucp/sealed.hpp"

using namespace weft;
using namespace weft::ucp;

namespace {

// One address serves for peers on this host and on others. MPICH 5 copies 4,096 bytes of it, whatever its length.
void write_address(const Worker& worker, ucp_address_t*& address, std::size_t& size) {
  const Span sealed = seal(Sealed::address, worker.core().contact().bytes(), 4096);
  address = reinterpret_cast<ucp_address_t*>(sealed.data());
  size = sealed.size();
}

[[gnu::noinline]] unsigned progress_with_lock(Worker& worker) {
  return locked(worker, [&] { return static_cast<unsigned>(worker.progress()); }, "ucp_worker_progress");
}

}  // namespace

ucs_status_t ucp_worker_create(ucp_context_h context, const ucp_worker_params_t* params, ucp_worker_h* worker_p) {
  return guarded([&] { *worker_p = reinterpret_cast<ucp_worker_h>(new Worker(behind(context), *params)); });
}

void ucp_worker_destroy(ucp_worker_h worker) { delete &behind(worker); }

ucs_status_t ucp_worker_query(ucp_worker_h worker, ucp_worker_attr_t* attr) {
  const Worker& self = behind(worker);
  return guarded([&] {
    if (given(*attr, UCP_WORKER_ATTR_FIELD_THREAD_MODE)) attr->thread_mode = self.thread_mode();
    if (given(*attr, UCP_WORKER_ATTR_FIELD_ADDRESS)) write_address(self, attr->address, attr->address_length);
    if (given(*attr, UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER)) attr->max_am_header = max_inline;
    if (given(*attr, UCP_WORKER_ATTR_FIELD_NAME)) copy_text(self.name(), attr->name, sizeof attr->name);
    if (given(*attr, UCP_WORKER_ATTR_FIELD_MAX_INFO_STRING)) attr->max_debug_string = 64;
  });
}

ucs_status_t ucp_worker_get_address(ucp_worker_h worker, ucp_address_t** address_p, size_t* address_length_p) {
  return guarded([&] { write_address(behind(worker), *address_p, *address_length_p); });
}

void ucp_worker_release_address(ucp_worker_h /*worker*/, ucp_address_t* address) { std::free(address); }

ucs_status_t ucp_worker_address_query(ucp_address_t* address, ucp_worker_address_attr_t* attr) {
  return guarded([&] {
    const Contact contact = Contact::from_bytes(unseal(Sealed::address, address));
    if (given(*attr, UCP_WORKER_ADDRESS_ATTR_FIELD_UID)) attr->worker_uid = contact.worker;
  });
}

void ucp_worker_print_info(ucp_worker_h worker, FILE* stream) {
  Worker& self = behind(worker);
  locked(self, [&] {
    fmt::print(stream, "#\n# UCP worker {} on Weft\n#\n#     address: {}\n#   endpoints: {}\n#\n", self.name(),
               self.core().contact().describe(), self.endpoints().size());
  });
}

unsigned ucp_worker_progress(ucp_worker_h worker) {
  Worker& self = behind(worker);
  if (self.lock().needed()) [[unlikely]] {
    return progress_with_lock(self);
  }
  return guarded([&]() __attribute__((always_inline)) { return static_cast<unsigned>(self.progress()); });
}

ucs_status_t ucp_worker_get_efd(ucp_worker_h worker, int* fd) {
  return guarded([&] { *fd = behind(worker).descriptor(); });
}

ucs_status_t ucp_worker_arm(ucp_worker_h worker) {
  return locked(behind(worker), [&] { return behind(worker).arm() ? UCS_OK : UCS_ERR_BUSY; });
}

ucs_status_t ucp_worker_wait(ucp_worker_h worker) {
  return guarded([&] { behind(worker).sleep(); });
}

// It is a hint, which may return at any time.
void ucp_worker_wait_mem(ucp_worker_h /*worker*/, void* /*address*/) {}

ucs_status_t ucp_worker_signal(ucp_worker_h worker) {
  behind(worker).signal();
  return UCS_OK;
}

// The processor's fences here and in a flush order the accesses that went through a mapping.
ucs_status_t ucp_worker_fence(ucp_worker_h worker) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return locked(behind(worker), [&] { behind(worker).endpoints().fence(); });
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t* param) {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return post(behind(worker), *param, Request::Kind::flush,
              [&](Request& request) { behind(worker).endpoints().flush(request); });
}

ucs_status_ptr_t ucp_worker_flush_nb(ucp_worker_h worker, unsigned flags, ucp_send_callback_t cb) {
  const ucp_request_param_t param = old_param(cb, bytes_type, flags);
  return ucp_worker_flush_nbx(worker, &param);
}

ucs_status_t ucp_worker_flush(ucp_worker_h worker) {
  return blocking(behind(worker), [&] { return ucp_worker_flush_nbx(worker, &no_param); });
}
