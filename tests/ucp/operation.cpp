#include "ucp/operation.hpp"

#include <stdexcept>
#include <utility>

namespace weft::test::ucx {
namespace {

// The older callbacks find their Operation in the request. UCX may run one before the call has returned that request.
thread_local Operation* being_posted = nullptr;

Operation*& owner_in(void* request) { return *static_cast<Operation**>(request); }

}  // namespace

Operation& Operation::flags(std::uint32_t flags) {
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
  param_.flags = flags;
  return *this;
}

Operation& Operation::type(ucp_datatype_t type) {
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
  param_.datatype = type;
  return *this;
}

Operation& Operation::reply_to(void* buffer) {
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_REPLY_BUFFER;
  param_.reply_buffer = buffer;
  return *this;
}

Operation& Operation::deferred() {
  param_.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
  return *this;
}

Operation& Operation::supplied(const Context& context, std::byte filler) {
  storage_.assign(context.request_size(), filler);
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_REQUEST;
  param_.request = storage_.data() + storage_.size();
  return *this;
}

const ucp_request_param_t* Operation::sending() {
  has_callback_ = true;
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
  param_.user_data = this;
  param_.cb.send = [](void* /*request*/, ucs_status_t result, void* self) {
    static_cast<Operation*>(self)->complete(result);
  };
  return &param_;
}

const ucp_request_param_t* Operation::receiving() {
  sending();
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
  param_.recv_info.tag_info = &info;
  param_.cb.recv = [](void* /*request*/, ucs_status_t result, const ucp_tag_recv_info_t* found, void* self) {
    if (result != UCS_ERR_CANCELED) static_cast<Operation*>(self)->info = *found;
    static_cast<Operation*>(self)->complete(result);
  };
  return &param_;
}

const ucp_request_param_t* Operation::reading() {
  sending();
  param_.op_attr_mask |= UCP_OP_ATTR_FIELD_RECV_INFO;
  param_.recv_info.length = &info.length;
  param_.cb.recv_stream = [](void* /*request*/, ucs_status_t result, std::size_t length, void* self) {
    static_cast<Operation*>(self)->info.length = length;
    static_cast<Operation*>(self)->complete(result);
  };
  return &param_;
}

ucp_send_callback_t Operation::on_send() {
  has_callback_ = has_old_callback_ = true;
  being_posted = this;
  return [](void* request, ucs_status_t result) { owner_of(request).complete(result); };
}

ucp_tag_recv_callback_t Operation::on_receive() {
  on_send();
  return [](void* request, ucs_status_t result, ucp_tag_recv_info_t* found) {
    Operation& self = owner_of(request);
    if (result != UCS_ERR_CANCELED) self.info = *found;
    self.complete(result);
  };
}

ucp_stream_recv_callback_t Operation::on_read() {
  on_send();
  return [](void* request, ucs_status_t result, std::size_t length) {
    Operation& self = owner_of(request);
    self.info.length = length;
    self.complete(result);
  };
}

Operation& Operation::owner_of(void* request) {
  if (Operation* const owner = std::exchange(owner_in(request), nullptr)) return *owner;
  if (being_posted == nullptr) throw std::logic_error("a callback ran twice, or for a request that was freed");
  return *being_posted;
}

// Another thread may destroy this object as soon as the call is counted.
void Operation::complete(ucs_status_t result) {
  status = result;
  in_callback_ = true;
  if (then) then();
  in_callback_ = false;
  ++calls;
}

Operation& Operation::start(ucs_status_ptr_t result) {
  being_posted = nullptr;
  if (!UCS_PTR_IS_PTR(result)) {
    status = UCS_PTR_STATUS(result);
    return *this;
  }
  if (is_supplied() && result != storage()) throw std::logic_error("a call did not use the request that it was given");
  request_ = result;
  had_request_ = true;
  calls_due_ = has_callback_ ? 1 : 0;
  if (has_old_callback_ && calls == 0) owner_in(request_) = this;
  return *this;
}

Operation& Operation::start(ucs_status_t result) {
  return start(result == UCS_INPROGRESS ? storage() : UCS_STATUS_PTR(result));
}

bool Operation::done() {
  if (has_callback_ || request_ == nullptr) return calls >= calls_due_;
  status = ucp_request_check_status(request_);
  return status != UCS_INPROGRESS;
}

ucs_status_t Operation::wait() {
  until([this] { return done(); });
  return status;
}

void Operation::free() {
  if (request_ == nullptr || is_supplied()) return;
  if (calls == 0 && !in_callback_) calls_due_ = 0;
  if (has_old_callback_) owner_in(request_) = nullptr;
  ucp_request_free(std::exchange(request_, nullptr));
}

void Operation::release() {
  if (request_ != nullptr && !is_supplied()) ucp_request_release(std::exchange(request_, nullptr));
}

bool Operation::kept_the_rules() const {
  const bool demanded = (param_.op_attr_mask & UCP_OP_ATTR_FLAG_NO_IMM_CMPL) != 0;
  return calls == calls_due_ && (had_request_ || !demanded || status != UCS_OK);
}

}  // namespace weft::test::ucx
