// One nonblocking call of UCP, from its parameters to its outcome.
//
//   Operation send;
//   send.start(ucp_tag_send_nbx(endpoint, buffer, size, tag, send.deferred().sending())).wait();
#pragma once

#include <atomic>

#include "support/data.hpp"
#include "ucp/handles.hpp"

namespace weft::test::ucx {

class Operation : Pinned {
 public:
  ~Operation() { free(); }

  Operation& flags(std::uint32_t flags);
  Operation& type(ucp_datatype_t type);
  Operation& reply_to(void* buffer);
  Operation& deferred();  // UCP_OP_ATTR_FLAG_NO_IMM_CMPL
  // The request is ours, and by default full of rubbish.
  Operation& supplied(const Context& context, std::byte filler = std::byte{0xa5});

  // The parameters of an _nbx call, with the callback for its kind.
  const ucp_request_param_t* sending();
  const ucp_request_param_t* receiving();  // a tagged message
  const ucp_request_param_t* reading();    // a stream, or the data of an active message
  const ucp_request_param_t* silent() const { return &param_; }
  // The callbacks of an _nb call, and the request of an _nbr call.
  ucp_send_callback_t on_send();
  ucp_tag_recv_callback_t on_receive();
  ucp_stream_recv_callback_t on_read();
  void* storage() const { return param_.request; }

  // These take what the call returned.
  Operation& start(ucs_status_ptr_t result);
  Operation& start(ucs_status_t result);

  void* request() const { return request_; }  // null if the call gave none
  bool is_supplied() const { return !storage_.empty(); }
  bool done();
  ucs_status_t wait();
  void free();     // no callback may follow
  void release();  // its callback still runs
  // Whether it got a request if it demanded one, and its callback has run exactly as often as it should by the end.
  bool kept_the_rules() const;

  std::atomic<int> calls = 0;
  ucs_status_t status = UCS_INPROGRESS;
  ucp_tag_recv_info_t info{};  // for a stream or an active message, only the length
  std::function<void()> then;  // runs in the callback

 protected:
  ucp_request_param_t param_{};

 private:
  static Operation& owner_of(void* request);
  void complete(ucs_status_t result);

  Data storage_;
  void* request_ = nullptr;
  bool has_callback_ = false;
  bool has_old_callback_ = false;
  bool had_request_ = false;
  bool in_callback_ = false;
  int calls_due_ = 0;
};

}  // namespace weft::test::ucx
