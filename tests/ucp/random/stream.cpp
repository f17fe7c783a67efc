// A stream. Receives that wait for all their bytes take its start. The rest is read in whatever pieces it comes.
#include "ucp/random/program.hpp"

namespace weft::test::ucx {
namespace {

Transfer& write_stream(Program& program, const Route& route, std::size_t size) {
  Transfer& call = program.transfer(size, program.some_layout());
  Buffer& buffer = call.buffer;
  if (program.one_in(3)) {
    call.start(ucp_stream_send_nb(route.out, buffer.address(), buffer.count(), buffer.type(), call.on_send(), 0));
  } else {
    call.start(
        ucp_stream_send_nbx(route.out, buffer.address(), buffer.count(), program.vary(call, route.from).sending()));
  }
  program.maybe_let_go(call);
  return call;
}

// UCX 1.22 may report whatever status was left in the request.
Operation& cleansed(Operation& call, const Member& member) {
  return on_ucx() ? call.supplied(*member.context, std::byte{0}) : call;
}

// The number of pieces varies, so this draws nothing.
Data read_in_pieces(const Route& route, std::size_t size, std::size_t largest, bool borrow) {
  ucp_ep_h in = route.in;
  Data all;
  for (int turn = 0; all.size() < size; ++turn) {
    if (borrow && turn % 2 == 0) {
      std::size_t length = 0;
      void* data = nullptr;
      until([&] { return (data = ucp_stream_recv_data_nb(in, &length)) != nullptr; });
      if (UCS_PTR_IS_ERR(data)) require(UCS_PTR_STATUS(data), "ucp_stream_recv_data_nb");
      all.insert(all.end(), static_cast<std::byte*>(data), static_cast<std::byte*>(data) + length);
      ucp_stream_data_release(in, data);
    } else {
      Data piece(largest);
      Operation call;
      call.start(
          ucp_stream_recv_nbx(in, piece.data(), piece.size(), &call.info.length, cleansed(call, route.to).reading()));
      require(call.wait(), "ucp_stream_recv_nbx");
      all.insert(all.end(), piece.data(), piece.data() + call.info.length);
    }
  }
  return all;
}

}  // namespace

Transfer& read_all(Program& program, const Route& route, std::size_t size) {
  Transfer& call = program.transfer(size, program.some_layout());
  Buffer& buffer = call.buffer;
  const bool old_form = program.one_in(3);
  program.vary(call, route.to, old_form).flags(UCP_STREAM_RECV_FLAG_WAITALL);
  if (old_form && !on_ucx()) {
    call.start(ucp_stream_recv_nb(route.in, buffer.address(), buffer.count(), buffer.type(), call.on_read(),
                                  &call.info.length, UCP_STREAM_RECV_FLAG_WAITALL));
  } else {
    call.start(ucp_stream_recv_nbx(route.in, buffer.address(), buffer.count(), &call.info.length,
                                   cleansed(call, route.to).reading()));
  }
  return call;
}

void play_stream(Program& program) {
  program.print("a stream");
  const Route route = program.some_route();
  std::vector<std::size_t> sizes(1 + program.below(10));
  std::size_t unread = 0;
  for (std::size_t& size : sizes) unread += size = 1 + program.some_size();  // UCX aborts on an empty write

  std::vector<Transfer*> writes, reads;
  while (writes.size() < sizes.size()) {
    if (program.one_in(2)) {
      writes.push_back(&write_stream(program, route, sizes[writes.size()]));
    } else if (const std::size_t size = 1 + program.some_size(); size <= unread) {
      reads.push_back(&read_all(program, route, size));
      unread -= size;
    }
    program.maybe_progress();
  }
  for (Transfer* read : reads) {
    program.report("read", *read);
    program.print("  " + std::to_string(read->info.length) + " in " + checksum(read->buffer.contents()));
  }
  const std::size_t largest = 1 + (unread / 50) + program.some_size();
  program.print("the rest: " + checksum(read_in_pieces(route, unread, largest, program.one_in(2))));
  for (Transfer* write : writes) program.report("write of " + std::to_string(write->size), *write);
  std::size_t length = 0;
  if (ucp_stream_recv_data_nb(route.in, &length) != nullptr) program.print("there is more");
}

}  // namespace weft::test::ucx
