// Sleeping on a worker's descriptor, and what wakes it.
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "support/process.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

bool readable(int fd, std::chrono::milliseconds patience) {
  pollfd event{.fd = fd, .events = POLLIN};
  return poll(&event, 1, static_cast<int>(patience.count())) == 1;
}

void arm(ucp_worker_h worker) {
  while (ucp_worker_progress(worker) != 0 || ucp_worker_arm(worker) == UCS_ERR_BUSY) continue;
}

// As a program does: it calls progress only after the descriptor has woken it.
void sleep_until(ucp_worker_h worker, int fd, const std::function<bool()>& condition) {
  while (!condition()) {
    ASSERT_TRUE(readable(fd, std::chrono::ceil<std::chrono::milliseconds>(stretched(20s))));
    arm(worker);
  }
}

class UcpWaking : public Connected {
 protected:
  void SetUp() override {
    ASSERT_EQ(ucp_worker_get_efd(far, &fd), UCS_OK);
    settle();
  }
  // Another thread drives the near worker meanwhile.
  void sleep_through(const std::function<void()>& near_side, const std::function<bool()>& condition) {
    arm(far);
    const std::jthread driver([&](const std::stop_token& stop) {
      near_side();
      while (!stop.stop_requested()) {
        if (ucp_worker_progress(near) == 0) usleep(100);
      }
    });
    sleep_until(far, fd, condition);
  }

  int fd = -1;
};
OVER_LINKS(UcpWaking);

TEST_P(UcpWaking, AnIdleWorkersDescriptorGoesQuiet) {
  until([&] { return arm(far), !readable(fd, 50ms); });
}

TEST_P(UcpWaking, ANewEndpointIsAnEvent) {
  arm(far);
  const Endpoint another(far, near.worker);
  until([&] { return progress() == 0; });
  EXPECT_EQ(ucp_worker_arm(far), UCS_ERR_BUSY);
}

TEST_P(UcpWaking, EachKindOfMessageWakes) {
  for (const std::size_t size : {std::size_t{8}, large}) {
    const Data data(size);
    Data room(size);
    Call sends[3], receive, read;
    receive.receive(far, 1, room);
    sleep_through([&] { sends[0].send(out, 1, data); }, [&] { return receive.done(); });
    read.read_all(back, room);
    sleep_through([&] { sends[1].write(out, data); }, [&] { return read.done(); });
    const Handler handler(far, 1, [](const Handler::Message&) { return UCS_OK; });
    sleep_through([&] { sends[2].send_active(out, 1, data); }, [&] { return handler.calls == 1; });
    for (Call& send : sends) EXPECT_EQ(send.wait(), UCS_OK);
  }
}

TEST_P(UcpWaking, AMessageThatNobodyExpectsWakes) {
  Call sends[2];
  ucp_tag_recv_info_t info;
  sleep_through([&] { sends[0].send(out, 1); }, [&] { return ucp_tag_probe_nb(far, 1, exact, 0, &info) != nullptr; });
  const std::uint64_t word = 1;
  ucp_stream_poll_ep_t ready;
  sleep_through([&] { sends[1].write(out, word); }, [&] { return ucp_stream_worker_poll(far, &ready, 1, 0) == 1; });
}

TEST_P(UcpWaking, TheEndOfASendWakes) {
  Call send, receive;
  send.send_sync(back, 1);
  sleep_through([&] { receive.receive(near, 1); }, [&] { return send.done(); });
}

TEST_P(UcpWaking, AClientsComingAndGoingWake) {
  Listener listener(far);
  std::optional<Endpoint> client;
  sleep_through([&] { client.emplace(near, to_listener(listener.place())); },
                [&] { return !listener.requests.empty(); });
  const Endpoint server(far, from_request(listener.next()));
  ucx::settle(*client, far);
  sleep_through([&] { client.reset(); }, [&] { return server.errors == 1; });
}

TEST_P(UcpWaking, AWorkerWithACallbackDueCannotBeArmed) {
  ASSERT_EQ(Call().send(out, 1).wait(), UCS_OK);
  settle();
  Call receive;
  receive.with(UCP_OP_ATTR_FLAG_NO_IMM_CMPL).receive(far, 1);
  EXPECT_EQ(ucp_worker_arm(far), UCS_ERR_BUSY);
  EXPECT_EQ(receive.wait(), UCS_OK);
}

TEST_P(UcpWaking, AProgressCallAfterArmingLosesNoWakeUp) {
  for (int round = 0; round < 5; ++round) {
    Call send, receive;
    receive.receive(far, 1);
    arm(far);
    ucp_worker_progress(far);
    send.send(out, 1);
    ucp_worker_progress(near);
    sleep_until(far, fd, [&] { return receive.done(); });
  }
}

TEST_P(UcpWaking, ASignalWakesASleeperOrTheNextOne) {
  arm(far);
  ASSERT_EQ(ucp_worker_signal(far), UCS_OK);
  EXPECT_TRUE(readable(fd, 0ms));
  arm(far);
  ASSERT_EQ(ucp_worker_signal(far), UCS_OK);
  ucp_worker_progress(far);
  EXPECT_EQ(ucp_worker_arm(far), UCS_ERR_BUSY);

  std::atomic<int> asked = 0, heard = 0;
  const std::jthread signaller([&] {
    for (int round = 1; round <= 300; ++round) {
      asked = round;
      EXPECT_EQ(ucp_worker_signal(far), UCS_OK);
      for (int seen = heard; seen != round; seen = heard) heard.wait(seen);
    }
  });
  while (heard != 300) {
    ucp_worker_progress(far);
    if (asked == heard) {
      EXPECT_EQ(ucp_worker_wait(far), UCS_OK);
    }
    heard = asked.load();
    heard.notify_one();
  }
}

TEST_P(UcpWaking, AWorkerJoinsTheProgramsOwnEpoll) {
  const int poller = checked(epoll_create1(EPOLL_CLOEXEC), "epoll_create1");
  {
    const Node joined({.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
                       .user_data = this,
                       .event_fd = poller});
    const Endpoint to(near, joined.worker);
    ucx::settle(to, joined);
    Call receive, send;
    receive.receive(joined, 1);
    arm(joined);
    send.send(to, 1);
    ucp_worker_progress(near);
    epoll_event event{};
    ASSERT_EQ(epoll_wait(poller, &event, 1, -1), 1);
    EXPECT_EQ(static_cast<void*>(event.data.ptr), this);
    sleep_until(joined, poller, [&] { return receive.done(); });
  }
  close(poller);
}

TEST_P(UcpWaking, WaitingOnMemoryEndsWhenItChanges) {
  const Memory memory(far.context, allocation(8));
  const Key key(out, memory.packed_key());
  auto* const word = reinterpret_cast<std::uint64_t*>(memory.bytes().data());
  ASSERT_EQ(ucp_atomic_add64(out, 42, memory.base(), key), UCS_OK);
  until([&] { return ucp_worker_wait_mem(far, word), std::atomic_ref(*word).load() == 42; });
}

}  // namespace
}  // namespace weft::test::ucx
