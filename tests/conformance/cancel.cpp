// Cancelling, dropping and timing out sends and receives.
#include <random>

#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

LINK_SUITE(Cancel, every_way);

TEST_P(Cancel, AReceiveThatWasCancelledDroppedOrTimedOutTakesNothing) {
  run(
      [](Side& near) {
        near.sync();
        near.peer.send(tag, "text"sv).get();
      },
      [](Side& far) {
        Data unused(4);
        Request cancelled = far.worker->receive(tag, unused, {.from = far.peer});
        Request arrival = far.worker->arrival(tag);
        for (Request* request : {&cancelled, &arrival}) {
          request->cancel();
          EXPECT_EQ(request->wait().error, Errc::cancelled);
        }
        (void)far.worker->receive(tag, unused);
        const auto start = Clock::now();
        EXPECT_EQ(far.worker->receive(tag, unused).timeout(30ms).wait().error, Errc::timed_out);
        EXPECT_GE(Clock::now() - start, 30ms);
        EXPECT_EQ(far.worker->receive(tag, unused).timeout(0ms).wait().error, Errc::timed_out);
        far.sync();
        Data buffer(4);
        EXPECT_EQ(far.worker->receive(tag, buffer).timeout(forever).get().size, 4U);
        EXPECT_TRUE(all_zero(unused));
      });
}

TEST_P(Cancel, AFinishedRequestKeepsItsOutcome) {
  run(
      [](Side& near) {
        Request send = near.peer.send(tag, {}, {.until = Until::matched});
        send.get();
        send.cancel();
        send = std::move(send).timeout(0ms);
        near.linger();
        EXPECT_EQ(send.wait().error, no_error);
      },
      [](Side& far) {
        Request receive = far.worker->receive(tag, {}).timeout(1h);
        receive.get();
        receive.cancel();
        EXPECT_EQ(receive.wait().error, no_error);
      });
}

TEST_P(Cancel, AnUnmatchedLargeSendIsWithdrawn) {
  run(
      [](Side& near) {
        const Pages payload(large);
        Request cancelled = near.peer.send(tag, payload.bytes());
        {
          const Request dropped = near.peer.send(tag, payload.bytes());
          near.sync();
        }
        cancelled.cancel();
        EXPECT_EQ(cancelled.wait().error, Errc::cancelled);
        EXPECT_EQ(near.peer.send(tag, payload.bytes()).timeout(10ms).wait().error, Errc::timed_out);
        payload.revoke();
        near.peer.send(other_tag, {}).get();
        near.sync();
        near.peer.send(tag, "kept"sv).get();
      },
      [](Side& far) {
        far.worker->arrival(tag).get();
        far.sync();
        far.worker->receive(other_tag, {}).get();
        EXPECT_FALSE(far.worker->probe(tag));
        far.sync();
        Data buffer(large);
        EXPECT_EQ(far.worker->receive(tag, buffer).get().size, 4U);
      });
}

TEST_P(Cancel, AClaimOnAWithdrawnSendEndsCancelled) {
  run(
      [](Side& near) {
        const Data payload(large);
        Request send = near.peer.send(tag, payload);
        near.sync();
        send.cancel();
        EXPECT_EQ(send.wait().error, Errc::cancelled);
        near.sync();
      },
      [](Side& far) {
        far.worker->arrival(tag).get();
        Claim claim = far.worker->claim(tag).value();
        far.sync();
        far.sync();
        Data buffer(large);
        EXPECT_EQ(std::move(claim).receive(buffer).wait().error, Errc::cancelled);
      });
}

constexpr std::size_t racing_sizes[] = {8, 50'000, 300'000, 8 * mib};

std::size_t racing_size(std::size_t round) { return racing_sizes[round % std::size(racing_sizes)]; }

// Cancels after a seeded number of polls, so that it falls before, during or after the transfer.
Outcome cancel_soon(Worker& worker, Request request, std::size_t round) {
  std::mt19937 random(round);
  for (auto polls = random() % (1U << random() % 11); polls > 0 && !request.done(); --polls) worker.progress();
  request.cancel();
  return request.wait();
}

TEST_P(Cancel, ASendCancelledAtAnyMomentGivesAllNothingOrCancelled) {
  const std::size_t rounds = scaled(80) + 4;
  run(
      [&](Side& near) {
        for (std::size_t round = 0; round < rounds; ++round) {
          const Pages payload(racing_size(round));
          fill(payload.bytes(), round);
          near.sync();
          const std::error_code error = cancel_soon(*near.worker, near.peer.send(tag, payload.bytes()), round).error;
          payload.revoke();
          EXPECT_TRUE(!error || error == Errc::cancelled) << error.message();
          near.peer.flush().get();
          near.tell(!error);
        }
      },
      [&](Side& far) {
        for (std::size_t round = 0; round < rounds; ++round) {
          Data buffer(racing_size(round));
          Request receive = far.worker->receive(tag, buffer);
          far.sync();
          const bool sent = far.hear<bool>();
          if (!sent) receive.cancel();
          const std::error_code error = receive.wait().error;
          EXPECT_TRUE(error ? error == Errc::cancelled && !sent : has_pattern(buffer, round)) << round << ": " << error;
        }
      });
}

TEST_P(Cancel, AReceiveCancelledAtAnyMomentLetsGoOfItsBuffer) {
  const std::size_t rounds = scaled(80) + 4;
  run(
      [&](Side& near) {
        for (std::size_t round = 0; round < rounds; ++round) {
          const Data payload = pattern(racing_size(round), round);
          near.sync();
          Request send = near.peer.send(tag, payload);
          near.peer.send(other_tag, {}).get();
          const std::error_code error = send.wait().error;
          EXPECT_TRUE(!error || error == Errc::cancelled) << error.message();
        }
      },
      [&](Side& far) {
        for (std::size_t round = 0; round < rounds; ++round) {
          const Pages buffer(racing_size(round));
          far.sync();
          if (round % 8 >= 4) far.worker->arrival(tag).get();
          const std::error_code error = cancel_soon(*far.worker, far.worker->receive(tag, buffer.bytes()), round).error;
          EXPECT_TRUE(error ? error == Errc::cancelled : has_pattern(buffer.bytes(), round)) << round << ": " << error;
          buffer.revoke();
          // A message that the receive had not matched is still whole.
          far.worker->receive(other_tag, {}).get();
          if (!far.worker->probe(tag)) continue;
          EXPECT_EQ(error, Errc::cancelled);
          Data second(racing_size(round));
          far.worker->receive(tag, second).get();
          EXPECT_TRUE(has_pattern(second, round));
        }
      });
}

}  // namespace
}  // namespace weft::test
