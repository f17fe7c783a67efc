// A TLS connection changes its keys before AES-GCM's limit, and survives OpenSSL's running out of memory.
#include "base/tls.hpp"

#include <gtest/gtest.h>
#include <openssl/crypto.h>

#include <algorithm>

#include "support/data.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

constexpr std::uint64_t limit = 10;
constexpr std::uint64_t as_released = ~std::uint64_t{0};  // never changes a key unasked

// One direction, as seen on the wire.
struct Direction {
  void send(Tls& from, Tls& to, std::size_t size) {
    const Data message = pattern(size, size);
    from.write(message);
    watch(from.output());
    pass(from, to);
    Data got(size);
    for (std::size_t done = 0, more = 1; done < size && more != 0; done += more)
      more = to.read(Span(got).subspan(done));
    EXPECT_EQ(got, message);
  }

  static void pass(Tls& from, Tls& to) {
    to.feed(from.output());
    from.sent(from.output().size());
  }

  void watch(ConstSpan records) {
    constexpr std::size_t key_update = 5 + 1 + 16;  // the message, its type and the tag; no data here is that short
    while (!records.empty()) {
      const std::size_t body = Tls::record_body(records);
      records = records.subspan(Tls::record_header + body);
      under_this_key = body == key_update ? 0 : under_this_key + 1;
      updates += body == key_update ? 1 : 0;
      most_under_a_key = std::max(most_under_a_key, under_this_key);
    }
  }

  std::uint64_t under_this_key = 0;
  std::uint64_t most_under_a_key = 0;
  std::uint64_t updates = 0;
};

struct Connection {
  Connection(std::uint64_t diallers_limit, std::uint64_t acceptors_limit)
      : dialler("test", key, diallers_limit), acceptor([this](std::string_view) { return key; }, acceptors_limit) {
    for (int flight = 0; flight < 2; ++flight) {
      dialler.handshake();
      Direction::pass(dialler, acceptor);
      acceptor.handshake();
      Direction::pass(acceptor, dialler);
    }
  }

  Tls::Key key = Tls::derive_key(pattern(16, 1), "");
  Tls dialler;
  Tls acceptor;
  Direction out;
  Direction back;
};

TEST(Rekeying, EachEndChangesItsKeyAtItsLimit) {
  Connection connection(limit, limit);
  for (std::size_t i = 0; i < 20 * limit; ++i) {
    connection.out.send(connection.dialler, connection.acceptor, 100 + i);
    connection.back.send(connection.acceptor, connection.dialler, 40'000);  // three records
  }
  EXPECT_EQ(connection.out.most_under_a_key, limit);
  EXPECT_EQ(connection.out.updates, 19U);
  EXPECT_LE(connection.back.most_under_a_key, limit + 2);
}

TEST(Rekeying, AReleasedPeerFollowsAndIsAskedToChangeItsOwn) {
  for (const bool it_dials : {false, true}) {
    Connection connection(it_dials ? as_released : limit, it_dials ? limit : as_released);
    for (std::size_t i = 0; i < 20 * limit; ++i) {
      connection.out.send(connection.dialler, connection.acceptor, 100);
      connection.back.send(connection.acceptor, connection.dialler, 100);
    }
    EXPECT_LE((it_dials ? connection.back : connection.out).most_under_a_key, limit);
    EXPECT_LE((it_dials ? connection.out : connection.back).most_under_a_key, (2 * limit) + 1);
  }
}

TEST(Rekeying, AKeyMayChangeWhileARecordIsHalfRead) {
  Connection connection(1, 1);
  for (int round = 0; round < 10; ++round) {
    const Data message = pattern(200, round);
    connection.acceptor.write(message);
    Direction::pass(connection.acceptor, connection.dialler);
    Data got(200);
    ASSERT_EQ(connection.dialler.read(Span(got).first(100)), 100U);
    connection.out.send(connection.dialler, connection.acceptor, 100);
    ASSERT_EQ(connection.dialler.read(Span(got).last(100)), 100U);
    EXPECT_EQ(got, message);
  }
  EXPECT_EQ(connection.out.updates, 9U);
}

// OpenSSL's own allocations succeed this many more times. It takes an allocator only before it has started.
std::size_t allocations_left = SIZE_MAX;
bool may_allocate() { return allocations_left != 0 && allocations_left-- != 0; }
const bool has_allocator = CRYPTO_set_mem_functions([](std::size_t size, const char*,
                                                       int) { return may_allocate() ? std::malloc(size) : nullptr; },
                                                    [](void* block, std::size_t size, const char*, int) {
                                                      return may_allocate() ? std::realloc(block, size) : nullptr;
                                                    },
                                                    [](void* block, const char*, int) { std::free(block); }) == 1;

TEST(OpenSslWithoutMemory, AFailedFirstConnectionDoesNotSpoilTheNext) {
  ASSERT_TRUE(has_allocator);
  Tls::derive_key(pattern(16, 1), "");  // as making a worker does
  constexpr std::size_t more_than_needed = 1600;
  for (std::size_t left = 0; left < more_than_needed && !HasFailure(); left += more_than_needed / scaled(800)) {
    in_forked_child([=] {
      allocations_left = left;
      try {
        const Connection connection(limit, limit);
        EXPECT_GT(left, 100U);
      } catch (const std::exception&) {
        EXPECT_EQ(allocations_left, 0U);
      }
      allocations_left = SIZE_MAX;
      Connection connection(limit, limit);
      connection.out.send(connection.dialler, connection.acceptor, 100);
    });
  }
}

}  // namespace
}  // namespace weft::test
