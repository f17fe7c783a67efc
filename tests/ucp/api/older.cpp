// The calls that came before the _nbx ones, and those that UCX has deprecated.
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

class UcpOlderCalls : public Connected {
 protected:
  static constexpr ucp_datatype_t bytes = ucp_dt_make_contig(1);

  const Data data = pattern(300 * kib, 1);
  Data room = Data(data.size());
  Data storage = Data(data.size());
  Memory memory{far.context, mapping(storage)};
  std::uint64_t base = memory.base();
  Key key{out, memory.packed_key()};
};
OVER_LINKS(UcpOlderCalls);

TEST_P(UcpOlderCalls, TagsWithCallbacks) {
  for (const auto function : {ucp_tag_send_nb, ucp_tag_send_sync_nb}) {
    Operation send, receive;
    receive.start(ucp_tag_recv_nb(far, room.data(), room.size(), bytes, 0, 0, receive.on_receive()));
    EXPECT_EQ(ucp_request_is_completed(receive.request()), 0);
    send.start(function(out, data.data(), data.size(), bytes, 7, send.on_send()));
    EXPECT_EQ(receive.wait(), UCS_OK);
    EXPECT_EQ(send.wait(), UCS_OK);
    EXPECT_NE(ucp_request_is_completed(receive.request()), 0);
    EXPECT_EQ(std::pair(receive.info.sender_tag, receive.info.length), std::pair(7UL, data.size()));
    EXPECT_TRUE(std::exchange(room, Data(data.size())) == data);
  }
}

TEST_P(UcpOlderCalls, AReceiveGivesARequestEvenIfItsMessageIsThere) {
  for (int i = 0; i < 2; ++i) ASSERT_EQ(Call().send(out, 1).wait(), UCS_OK);
  settle();
  Operation claimed, plain;
  ucp_tag_message_h message = ucp_tag_probe_nb(far, 1, exact, 1, &claimed.info);
  claimed.start(ucp_tag_msg_recv_nb(far, nullptr, 0, bytes, message, claimed.on_receive()));
  plain.start(ucp_tag_recv_nb(far, nullptr, 0, bytes, 1, exact, plain.on_receive()));
  for (Operation* receive : {&claimed, &plain}) {
    EXPECT_EQ(receive->wait(), UCS_OK);
    EXPECT_EQ(receive->calls, 1);
  }
}

TEST_P(UcpOlderCalls, TagsWithTheProgramsOwnRequests) {
  Operation send, receive;
  send.start(ucp_tag_send_nbr(out, data.data(), data.size(), bytes, 7, send.supplied(near.context).storage()));
  ASSERT_EQ(ucp_tag_recv_nbr(far, room.data(), room.size(), bytes, 7, exact, receive.supplied(far.context).storage()),
            UCS_OK);
  EXPECT_EQ(receive.start(receive.storage()).wait(), UCS_OK);
  EXPECT_EQ(send.wait(), UCS_OK);
  EXPECT_TRUE(room == data);
}

TEST_P(UcpOlderCalls, AnActiveMessageArrivesWholeAndMayBeKept) {
  struct Seen {
    std::span<std::byte> bytes;
    ucp_ep_h reply = nullptr;
  } seen;
  const auto keep = [](void* into, void* payload, std::size_t length, ucp_ep_h reply, unsigned flags) {
    EXPECT_NE(flags & UCP_CB_PARAM_FLAG_DATA, 0U);
    *static_cast<Seen*>(into) = {{static_cast<std::byte*>(payload), length}, reply};
    return UCS_INPROGRESS;
  };
  ASSERT_EQ(ucp_worker_set_am_handler(far, 3, keep, &seen, UCP_AM_FLAG_WHOLE_MSG), UCS_OK);
  Operation send;
  send.start(ucp_am_send_nb(out, 3, data.data(), data.size(), bytes, send.on_send(), UCP_AM_SEND_REPLY));
  EXPECT_EQ(send.wait(), UCS_OK);
  until([&] { return seen.reply != nullptr; });
  settle();
  EXPECT_EQ(seen.reply, back);
  EXPECT_TRUE(std::ranges::equal(seen.bytes, data));
  ucp_am_data_release(far, seen.bytes.data());
}

TEST_P(UcpOlderCalls, Streams) {
  Operation write, read;
  read.start(ucp_stream_recv_nb(back, room.data(), room.size(), bytes, read.on_read(), &read.info.length,
                                UCP_STREAM_RECV_FLAG_WAITALL));
  write.start(ucp_stream_send_nb(out, data.data(), data.size(), bytes, write.on_send(), 0));
  EXPECT_EQ(read.wait(), UCS_OK);
  EXPECT_EQ(write.wait(), UCS_OK);
  EXPECT_EQ(read.info.length, data.size());
  EXPECT_TRUE(room == data);
}

TEST_P(UcpOlderCalls, AccessesWithCallbacks) {
  Operation put, flush, get, add, flush_all;
  put.start(ucp_put_nb(out, data.data(), data.size(), base, key, put.on_send()));
  ASSERT_EQ(flush.start(ucp_ep_flush_nb(out, 0, flush.on_send())).wait(), UCS_OK);
  EXPECT_TRUE(peek(far, storage) == data);
  ASSERT_EQ(get.start(ucp_get_nb(out, room.data(), room.size(), base, key, get.on_send())).wait(), UCS_OK);
  EXPECT_TRUE(room == data);
  std::uint32_t before = 0;
  add.start(ucp_atomic_fetch_nb(out, UCP_ATOMIC_FETCH_OP_FAND, 0, &before, 4, base, key, add.on_send()));
  ASSERT_EQ(flush_all.start(ucp_worker_flush_nb(near, 0, flush_all.on_send())).wait(), UCS_OK);
  EXPECT_TRUE(has_pattern(std::as_bytes(std::span(&before, 1)), 1));
  EXPECT_EQ(peek_word<std::uint32_t>(far, storage), 0U);
}

// The target makes no call meanwhile.
TEST_P(UcpOlderCalls, BlockingPutsGetsAndFlushes) {
  ASSERT_EQ(ucp_put(out, data.data(), data.size(), base, key), UCS_OK);
  ASSERT_EQ(ucp_ep_flush(out), UCS_OK);
  ASSERT_EQ(ucp_get(out, room.data(), room.size(), base, key), UCS_OK);
  EXPECT_TRUE(room == data);
  const Data other = pattern(data.size(), 2);
  ASSERT_GE(ucp_put_nbi(out, other.data(), other.size(), base, key), UCS_OK);
  ASSERT_EQ(ucp_worker_flush(near), UCS_OK);
  ASSERT_EQ(ucp_get(out, room.data(), room.size(), base, key), UCS_OK);
  EXPECT_TRUE(room == other);
}

TEST_P(UcpOlderCalls, BlockingAtomics) {
  const auto check = [&]<class Word>(Word big, std::uint64_t at, auto add, auto fetch_add, auto swap, auto swap_if) {
    Word before[5]{};
    EXPECT_EQ(add(out, big, at, key), UCS_OK);
    EXPECT_EQ(ucp_worker_fence(near), UCS_OK);
    EXPECT_EQ(fetch_add(out, 1, at, key, &before[0]), UCS_OK);
    EXPECT_EQ(swap(out, 5, at, key, &before[1]), UCS_OK);
    EXPECT_EQ(swap_if(out, 4, 9, at, key, &before[2]), UCS_OK);
    EXPECT_EQ(swap_if(out, 5, big, at, key, &before[3]), UCS_OK);
    EXPECT_EQ(fetch_add(out, 0, at, key, &before[4]), UCS_OK);
    EXPECT_EQ(std::to_array(before), (std::array<Word, 5>{big, big + 1, 5, 5, big}));
  };
  check(1U << 31, base, ucp_atomic_add32, ucp_atomic_fadd32, ucp_atomic_swap32, ucp_atomic_cswap32);
  check(1UL << 63, base + 8, ucp_atomic_add64, ucp_atomic_fadd64, ucp_atomic_swap64, ucp_atomic_cswap64);
}

TEST_P(UcpOlderCalls, EachGentleCloseDeliversWhatWasSent) {
  const std::function<void(ucp_ep_h)> closes[] = {
      [](ucp_ep_h ep) { EXPECT_EQ(Operation().start(ucp_ep_close_nb(ep, UCP_EP_CLOSE_MODE_FLUSH)).wait(), UCS_OK); },
      [](ucp_ep_h ep) { EXPECT_EQ(Operation().start(ucp_disconnect_nb(ep)).wait(), UCS_OK); }, ucp_ep_destroy};
  for (const auto& close : closes) {
    Endpoint doomed(near, far.worker);
    Call send;
    send.send(doomed, 1, std::span(data).first(100));
    close(doomed.take());
    EXPECT_TRUE(send.done());
    EXPECT_EQ(Call().receive(far, 1, room).wait(), UCS_OK);
  }
}

TEST_P(UcpOlderCalls, AListenerAcceptsByItselfAndTheEndpointIsModified) {
  ucp_ep_h server = nullptr;
  const Place any = Place::loopback();
  const ucp_listener_params_t params{
      .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER,
      .sockaddr = any.view(),
      .accept_handler = {[](ucp_ep_h ep, void* into) { *static_cast<ucp_ep_h*>(into) = ep; }, &server}};
  ucp_listener_h listener = nullptr;
  ASSERT_EQ(ucp_listener_create(far, &params, &listener), UCS_OK);
  ucp_listener_attr_t attr{.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
  ASSERT_EQ(ucp_listener_query(listener, &attr), UCS_OK);
  Endpoint client(near, to_listener({attr.sockaddr}));
  until([&] { return server != nullptr; });
  ucp_listener_destroy(listener);

  ucs_status_t error = UCS_OK;
  const ucp_ep_params_t change{
      .field_mask = UCP_EP_PARAM_FIELD_ERR_HANDLER,
      .err_handler = {[](void* into, ucp_ep_h, ucs_status_t status) { *static_cast<ucs_status_t*>(into) = status; },
                      &error}};
  ASSERT_EQ(Operation().start(ucp_ep_modify_nb(server, &change)).wait(), UCS_OK);
  ucx::settle(server, near);
  client.close(UCP_EP_CLOSE_FLAG_FORCE);
  until([&] { return error != UCS_OK; });
  EXPECT_EQ(error, UCS_ERR_CONNECTION_RESET);
  EXPECT_EQ(Operation().start(ucp_ep_close_nb(server, UCP_EP_CLOSE_MODE_FORCE)).wait(), UCS_OK);
}

}  // namespace
}  // namespace weft::test::ucx
