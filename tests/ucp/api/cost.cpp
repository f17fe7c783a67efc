// Small operations on shared memory allocate nothing, and make no system call.
#include <sys/resource.h>

#include "support/counting_malloc.hpp"
#include "support/system.hpp"
#include "ucp/api/rig.hpp"

namespace weft::test::ucx {
namespace {

// The tests' own classes allocate, so this calls UCP directly.
class UcpCost : public testing::TestWithParam<ucs_thread_mode_t> {
 protected:
  void SetUp() override {
    settle(out_, far_);
    exchange(scaled(5000));
  }

  bool some_run_leaves_unchanged(const std::function<std::size_t()>& count) {
    return one_clean_run(count, 1000, [this](std::size_t rounds) { exchange(rounds); });
  }

 private:
  void finish(void* request) {
    if (!UCS_PTR_IS_PTR(request)) return require(UCS_PTR_STATUS(request), "a small operation");
    while (ucp_request_check_status(request) == UCS_INPROGRESS) progress();
    require(ucp_request_check_status(request), "a small operation");
    ucp_request_free(request);
  }

  void exchange(std::size_t rounds) {
    const ucp_request_param_t plain{};
    std::uint64_t words[5]{};
    std::size_t length = 0;
    const ucp_request_param_t fetching{.op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
                                       .datatype = ucp_dt_make_contig(8),
                                       .reply_buffer = &words[3]};
    for (std::uint64_t round = 0; round < rounds; ++round) {
      void* const expected = ucp_tag_recv_nbx(far_, &words[0], 8, 1, exact, &plain);
      void* const read = ucp_stream_recv_nbx(back_, &words[4], 8, &length, &plain);
      const int handled = handler_.calls;
      finish(ucp_tag_send_nbx(out_, &round, 8, 1, &plain));
      finish(ucp_tag_send_nbx(out_, &round, 8, 1, &plain));
      finish(ucp_stream_send_nbx(out_, &round, 8, &plain));
      finish(ucp_am_send_nbx(out_, 1, &round, 8, &round, 8, &plain));
      while (handler_.calls == handled) progress();
      finish(expected);
      finish(read);
      finish(ucp_tag_recv_nbx(far_, &words[1], 8, 1, exact, &plain));
      finish(ucp_put_nbx(out_, &round, 8, base_, key_, &plain));
      require(ucp_worker_fence(near_), "ucp_worker_fence");
      finish(ucp_get_nbx(out_, &words[2], 8, base_, key_, &plain));
      require(ucp_worker_fence(near_), "ucp_worker_fence");
      finish(ucp_atomic_op_nbx(out_, UCP_ATOMIC_OP_ADD, &round, 1, base_, key_, &fetching));
      finish(ucp_ep_flush_nbx(out_, &plain));
      for (const std::uint64_t word : words) ASSERT_EQ(word, round);
    }
  }

  ucp_worker_params_t params_{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = GetParam()};
  Node near_{params_}, far_{params_};
  Endpoint out_{near_, far_.worker}, back_{far_, near_.worker};
  Memory memory_{far_.context, allocation(8)};
  std::uint64_t base_ = memory_.base();
  Key key_{out_, memory_.packed_key()};
  Handler handler_{far_, 1, [](const Handler::Message&) { return UCS_OK; }};
  ucp_worker_h workers_[2] = {near_, far_};

  void progress() {
    for (ucp_worker_h worker : workers_) ucp_worker_progress(worker);
  }
};
INSTANTIATE_TEST_SUITE_P(, UcpCost, testing::Values(UCS_THREAD_MODE_SERIALIZED, UCS_THREAD_MODE_MULTI),
                         [](const auto& mode) { return mode.param == UCS_THREAD_MODE_MULTI ? "multi" : "serialized"; });

TEST_P(UcpCost, SmallOperationsAllocateNothing) {
  if (sanitized) GTEST_SKIP() << "the sanitizer owns malloc()";
  const Context context;
  const std::size_t before = thread_allocations();
  ucp_worker_h makes_some = nullptr;
  const ucp_worker_params_t params{};
  ASSERT_EQ(ucp_worker_create(context, &params, &makes_some), UCS_OK);
  ucp_worker_destroy(makes_some);
  ASSERT_GT(thread_allocations(), before);
  EXPECT_TRUE(some_run_leaves_unchanged(thread_allocations));
}

TEST_P(UcpCost, SmallOperationsMakeNoSystemCall) {
  watch_system_calls(
      [&](const SystemCalls& calls) { EXPECT_TRUE(some_run_leaves_unchanged([&] { return calls.all.load(); })); });
}

TEST_P(UcpCost, AFirstPassOverAMappedPoolDoesNotFaultOnEachPage) {
  if (sanitized) GTEST_SKIP() << "the sanitizer's own memory faults too";
  constexpr std::size_t pool_size = 16 * mib, page = 4 * kib;
  const auto faults = [] {
    rusage usage{};
    getrusage(RUSAGE_THREAD, &usage);
    return static_cast<std::size_t>(usage.ru_minflt);
  };
  Node near, far;
  const Endpoint out(near, far.worker);
  for (const std::size_t size : {32 * kib, mib}) {
    const Memory pool(far.context, allocation(pool_size));
    std::memset(reinterpret_cast<void*>(pool.base()), 1, pool_size);
    const Key key(out, pool.packed_key());
    const Data block = pattern(size, 1);
    ASSERT_EQ(Call().put(out, block, pool.base(), key).wait(), UCS_OK);
    const std::size_t before = faults();
    for (std::size_t at = 0; at < pool_size; at += size)
      ASSERT_EQ(Call().put(out, block, pool.base() + at, key).wait(), UCS_OK);
    EXPECT_LT(faults() - before, pool_size / page / 8);
  }
}

}  // namespace
}  // namespace weft::test::ucx
