// The calls that one file of the model makes of another, most of them through a context's table.
#pragma once

#include "adapter/verbs/process.hpp"

namespace weft::test::adapter {

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** bad);
int post_receive(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** bad);
int post_shared_receive(ibv_srq* handle, ibv_recv_wr* request, ibv_recv_wr** bad);
int poll_cq(ibv_cq* handle, int most, ibv_wc* completions);
int arm_cq(ibv_cq* handle, int solicited_only);

// Takes a queue pair's completions out of a queue.
void purge(Process& process, Cq& cq, Id qp);

}  // namespace weft::test::adapter
