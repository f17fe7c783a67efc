// Threads that share a worker, take turns with one, or share only its context.
#include <unistd.h>

#include <mutex>

#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

constexpr std::size_t thread_count = 4;

ucp_worker_params_t in_mode(ucs_thread_mode_t mode) {
  return {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode};
}

void on_each_thread(const std::function<void(std::uint64_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (std::uint64_t thread = 0; thread < thread_count; ++thread) threads.emplace_back(body, thread);
}

class UcpThreads : public OverLink {
 protected:
  // Any thread drives both workers, and may run the callbacks of another.
  void drive_until(const std::function<bool()>& condition) const {
    while (!condition()) {
      if (ucp_worker_progress(near) + ucp_worker_progress(far) == 0) usleep(20);
    }
  }
  ucs_status_t finish(Operation& call) const {
    drive_until([&] { return call.done(); });
    return call.status;
  }

  Node near{in_mode(UCS_THREAD_MODE_MULTI)}, far{in_mode(UCS_THREAD_MODE_MULTI)};
  Endpoint out{near, far.worker};
};
OVER_LINKS(UcpThreads);

TEST_P(UcpThreads, ShareAnEndpointForMessagesAndAtomics) {
  const std::size_t rounds = scaled(400);
  Data storage(8);
  const Memory mapped(far.context, mapping(storage)), allocated(far.context, allocation(8));
  const Key keys[2] = {Key(out, mapped.packed_key()), Key(out, allocated.packed_key())};
  std::atomic<std::size_t> handled = 0;
  const Handler handler(far, 1, [&](const Handler::Message&) { return ++handled, UCS_OK; });
  on_each_thread([&](std::uint64_t thread) {
    for (std::size_t round = 0; round < rounds; ++round) {
      const Data data = pattern(round % 20 == 0 ? 300 * kib : round, thread + round);
      Data room(data.size());
      const std::uint64_t one = 1;
      std::uint64_t before[2];
      Call calls[5];
      calls[0].send(out, thread, data);
      calls[1].receive(far, thread, room);
      calls[2].send_active(out, 1, one);
      calls[3].atomic(out, UCP_ATOMIC_OP_ADD, one, mapped.base(), keys[0], &before[0]);
      calls[4].atomic(out, UCP_ATOMIC_OP_ADD, one, allocated.base(), keys[1], &before[1]);
      for (Call& call : calls) EXPECT_EQ(finish(call), UCS_OK);
      EXPECT_TRUE(room == data);
      if (round % 10 == 0) {
        EXPECT_EQ(finish(Call().flush(near)), UCS_OK);
      }
    }
  });
  until([&] { return handled == thread_count * rounds; });
  for (const Memory* memory : {&mapped, &allocated}) EXPECT_EQ(peek_word(far, memory->bytes()), thread_count * rounds);
}

TEST_P(UcpThreads, CancelAndPollWhileAnotherCompletes) {
  on_each_thread([&](std::uint64_t thread) {
    for (std::uint64_t round = 0; round < scaled(800); ++round) {
      std::uint64_t word = ~round;
      Operation receive;
      Call send;
      receive.start(ucp_tag_recv_nbx(far, &word, sizeof word, thread, exact, receive.deferred().silent()));
      send.send(out, thread, round);
      if (round % 2 == 0) std::this_thread::yield();
      ucp_request_cancel(far, receive.request());
      if (finish(receive) == UCS_ERR_CANCELED) {
        EXPECT_EQ(finish(Call().receive(far, thread, word)), UCS_OK);
      }
      EXPECT_EQ(finish(send), UCS_OK);
      ASSERT_EQ(word, round);
    }
  });
}

TEST_P(UcpThreads, CreateAndCloseEndpointsKeysAndMemory) {
  on_each_thread([&](std::uint64_t thread) {
    for (std::size_t round = 0; round < scaled(80); ++round) {
      Endpoint own(near, far.worker);
      const Memory memory(far.context, allocation(4096));
      const Key key(own, memory.packed_key());
      EXPECT_EQ(finish(Call().put(own, thread, memory.base(), key)), UCS_OK);
      EXPECT_EQ(finish(Operation().start(ucp_ep_close_nb(own.take(), UCP_EP_CLOSE_MODE_FLUSH))), UCS_OK);
      EXPECT_EQ(peek_word(far, memory.bytes()), thread);
    }
  });
}

// As in ADIOS2 and ucxx, one thread sleeps and makes all progress, and the others only post.
TEST_P(UcpThreads, OneSleepsWhileOthersPost) {
  const Endpoint back(far, near.worker);
  std::atomic<bool> over = false;
  const auto sleeper = [&](ucp_worker_h worker) {
    while (!over) {
      if (ucp_worker_progress(worker) == 0) {
        EXPECT_EQ(ucp_worker_wait(worker), UCS_OK);
      }
    }
  };
  const std::jthread sleepers[2] = {std::jthread(sleeper, ucp_worker_h(near)),
                                    std::jthread(sleeper, ucp_worker_h(far))};
  on_each_thread([&](std::uint64_t thread) {
    for (std::size_t round = 0; round < scaled(200); ++round) {
      const Data data = pattern(round % 10 == 0 ? 300 * kib : 8, round);
      Data room(data.size());
      Call send, receive;
      send.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).send(out, thread, data);
      if (round % 2 == 0) usleep(200);
      receive.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).receive(far, thread, room);
      while (!send.done() || !receive.done()) usleep(20);
      EXPECT_TRUE(room == data);
    }
  });
  over = true;
  for (const Node* node : {&near, &far}) EXPECT_EQ(ucp_worker_signal(*node), UCS_OK);
}

TEST_P(UcpThreads, TakeTurnsWithASerializedWorker) {
  const Node shared(in_mode(UCS_THREAD_MODE_SERIALIZED));
  const Endpoint to(shared, far.worker);
  std::mutex turn;
  on_each_thread([&](std::uint64_t thread) {
    for (std::uint64_t round = 0; round < scaled(400); ++round) {
      std::uint64_t word = ~round;
      Call send, receive;
      std::unique_lock held(turn);
      round % 2 == 0 ? send.send(to, thread, round) : send.send_sync(to, thread, round);
      held.unlock();
      receive.receive(far, thread, word);
      drive_until([&] {
        const std::lock_guard again(turn);
        ucp_worker_progress(shared);
        return send.done() && receive.done();
      });
      held.lock();
      send.free();
      ASSERT_EQ(word, round);
    }
  });
}

// As in UCX's example, one thread listens, and each of the others accepts on a worker of its own.
TEST_P(UcpThreads, EachHasWorkersOfItsOwnInSharedContexts) {
  Listener listener(far);
  std::mutex queue;
  std::vector<ucp_conn_request_h> requests;
  listener.on_request = [&](ucp_conn_request_h request) {
    const std::lock_guard held(queue);
    requests.push_back(request);
  };
  const Memory counter(far.context, allocation(8));
  std::atomic<std::size_t> finished = 0;
  on_each_thread([&](std::uint64_t /*thread*/) {
    const Worker client(near.context), server(far.context);
    const Endpoint dialled(client, to_listener(listener.place()));
    ucp_conn_request_h request = nullptr;
    until([&] {
      ucp_worker_progress(far);
      const std::lock_guard held(queue);
      if (requests.empty()) return false;
      request = requests.back();
      requests.pop_back();
      return true;
    });
    const Endpoint accepted(server, from_request(request));
    const Key key(dialled, counter.packed_key());
    for (int i = 0; i < 1000; ++i) EXPECT_EQ(ucp_atomic_add64(dialled, 1, counter.base(), key), UCS_OK);
    EXPECT_EQ(dialled.flush(), UCS_OK);
    ++finished;
    until([&] { return finished == thread_count; });
  });
  EXPECT_EQ(peek_word(far, counter.bytes()), 1000 * thread_count);
}

}  // namespace
}  // namespace weft::test::ucx
