// What must not compile, and the API's plain values: errors, handles, counters, addresses and settings.
#include <algorithm>
#include <array>
#include <list>
#include <set>
#include <unordered_set>

#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

template <class... From>
constexpr bool readable = std::is_constructible_v<Bytes, From...>;
template <class... From>
constexpr bool writable = std::is_constructible_v<MutableBytes, From...>;
template <class T>
constexpr bool move_only = std::is_nothrow_move_constructible_v<T> && !std::is_copy_constructible_v<T>;

static_assert(readable<std::string_view> && readable<const std::vector<double>&> && readable<const void*, std::size_t>);
static_assert(writable<std::string&> && writable<std::span<int>> && writable<int (&)[4]> && writable<char*, int>);
// Temporary owners.
static_assert(!readable<std::string> && !readable<std::vector<int>> && !writable<std::array<char, 4>>);
// String literals.
static_assert(!readable<const char (&)[5]> && !readable<const char*>);
// Ranges of pointers, views or owners, and ranges that are not contiguous.
static_assert(!readable<std::vector<char*>&> && !readable<std::vector<std::string_view>&>);
static_assert(!readable<std::vector<Bytes>&> && !readable<std::vector<std::string>&> && !readable<std::list<int>&>);
// A count of elements taken for a count of bytes.
static_assert(!readable<const int*, std::size_t> && !writable<double*, std::size_t>);
// Receiving into something const.
static_assert(!writable<const std::vector<int>&> && !writable<std::string_view> && !writable<const char*, int>);
static_assert(!writable<Bytes>);
// Numbers are not tags, and tags are not handlers.
static_assert(!std::is_convertible_v<int, Tag> && !std::is_convertible_v<Tag, HandlerId>);
static_assert(Word<char> && Word<double> && !Word<bool> && !Word<long double> && !Word<int*>);
static_assert(move_only<Worker> && move_only<Request> && move_only<Region> && move_only<Claim>);
static_assert(std::is_trivially_copyable_v<Peer> && std::is_trivially_copyable_v<RemoteKey>);

template <class R>
constexpr bool can_detach = requires { std::declval<R>().detach(); };
template <class C>
constexpr bool can_receive = requires { std::declval<C>().receive({}); };
static_assert(can_detach<Request> && !can_detach<Request&> && can_receive<Claim> && !can_receive<Claim&>);

TEST(Errors, EachCodeHasItsOwnText) {
  std::set<std::string> texts;
  constexpr int last = static_cast<int>(Errc::unsupported);
  for (int code = 1; code <= last + 1; ++code) texts.insert(make_error_code(static_cast<Errc>(code)).message());
  EXPECT_EQ(texts.size(), last + 1U);
}

TEST(Handles, AnEmptyRequestIsDoneAndAnEmptyPeerThrows) {
  Request request;
  request.cancel();
  EXPECT_TRUE(request.done());
  EXPECT_EQ(request.get().error, no_error);

  const Peer nobody;
  EXPECT_EQ(nobody.id(), 0U);
  EXPECT_EQ(nobody.link(), "");
  nobody.abort();
  EXPECT_THROW((void)nobody.send(tag, {}), Error);
  EXPECT_THROW(std::ignore = nobody.try_send(tag, {}), Error);
  EXPECT_THROW((void)nobody.put({}, 0, {}), Error);
  EXPECT_THROW((void)nobody.flush(), Error);
}

TEST(Handles, APeerOfAnotherWorkerIsRefused) {
  Worker first, second;
  EXPECT_EQ(thrown([&] { first.receive(tag, {}, {.from = second.connect(first.address())}).timeout(1s).get(); }).code,
            Errc::invalid_argument);
}

TEST(Handles, OldPeersStayDistinctAndKeepAnError) {
  Worker worker;
  std::unordered_set<Peer> seen;
  const std::string nowhere = loopback_port();
  for (int i = 0; i < 1500; ++i) {
    const Peer peer = worker.connect(nowhere);
    ASSERT_TRUE(seen.insert(peer).second);
    peer.abort();
    worker.progress();
  }
  for (const Peer& peer : seen) {
    ASSERT_NE(peer.error(), no_error);
    ASSERT_EQ(peer.send(tag, {}).wait().error, peer.error());
  }
}

TEST(Counting, MessagesAndAccessesAreCountedAtBothEndsAndOutliveThePeer) {
  Worker near({.links = "tcp"});
  Worker far({.links = "tcp"});
  const Peer peer = near.connect(far.address());
  Data data(large);
  Data landing(large);
  peer.send(tag, {data.data(), 100}, {.until = Until::delivered}).get();
  EXPECT_EQ(far.counters().unexpected_messages, 1U);
  EXPECT_GE(far.counters().unexpected_bytes, 100U);
  const Peer back = far.receive(tag, landing).get().peer;
  EXPECT_EQ(far.counters().unexpected_bytes, 0U);
  Request receive = far.receive(tag, landing);
  peer.send(tag, data, {.until = Until::matched}).get();

  const Target target(far, Kind::exposed, 64);
  peer.put(target.key(), 0, {data.data(), 10}).get();
  peer.get(target.key(), 0, {data.data(), 20}).get();
  peer.atomic<int>(AtomicOp::add, target.key(), 0, 1).get();

  peer.close().get();

  for (const Counters& sent : {peer.counters(), near.counters()}) {
    EXPECT_EQ(sent.messages_sent, 2U);
    EXPECT_EQ(sent.bytes_sent, large + 100);
    EXPECT_TRUE(sent.eager_sends == 1 && sent.rendezvous_sends == 1);
    EXPECT_TRUE(sent.puts == 1 && sent.gets == 1 && sent.atomics == 1);
    EXPECT_TRUE(sent.bytes_put == 10 && sent.bytes_got == 20);
    EXPECT_TRUE(sent.direct_accesses == 0 && sent.messages_received == 0);
  }
  for (const Counters& served : {back.counters(), far.counters()}) {
    EXPECT_EQ(served.messages_received, 2U);
    EXPECT_EQ(served.bytes_received, large + 100);
    EXPECT_EQ(served.unexpected_messages, 1U);
    EXPECT_EQ(served.accesses_served, 3U);
  }
}

TEST(Counting, AllocatedMemoryIsReachedDirectlyOverSharedMemory) {
  Worker near, far;
  const Peer peer = near.connect(far.address());
  const Region region = far.allocate(8);
  const auto add = [&] { return peer.atomic<int>(AtomicOp::add, region.key(), 0, 1); };
  for (int i = 0; i < 3; ++i) add().get();
  const Counters before = peer.counters();
  const std::uint64_t served = far.counters().accesses_served;
  EXPECT_TRUE(add().done());
  EXPECT_EQ(peer.counters().direct_accesses, before.direct_accesses + 1);
  EXPECT_EQ(far.counters().accesses_served, served);
}

TEST(Addresses, TheTextIsOneWordThatReadsBack) {
  const Worker worker;
  const std::string text = worker.address().str();
  EXPECT_TRUE(std::ranges::all_of(text, [](char letter) { return std::isgraph(letter) != 0; })) << text;
  EXPECT_EQ(Address(text).str(), text);
  EXPECT_NE(Worker().address().str(), text);
  for (const char* good : {"127.0.0.1:7400", "[::1]:7400", "localhost:65535"}) EXPECT_EQ(Address(good).str(), good);
}

TEST(Addresses, MalformedAndTruncatedOnesAreRefused) {
  for (const char* bad : {"", ":", "localhost", "localhost:", ":7400", "localhost:65536", "localhost:-1",
                          "localhost:7x", "[::1", "[::1]", "::1:7400", "two words:7400"}) {
    EXPECT_EQ(thrown([&] { Address{bad}; }).code, Errc::invalid_argument) << bad;
  }
  const std::string whole = Worker().address().str();
  for (std::size_t length = 0; length < whole.size(); ++length) {
    const Thrown error = thrown([&] { Address(whole.substr(0, length)); });
    EXPECT_EQ(error.code, Errc::invalid_argument) << whole.substr(0, length);
    // Most of a token is as good as all of it.
    EXPECT_TRUE(length < 40 || !mentions(error.text, whole.substr(0, length))) << error.text;
  }
}

Thrown start_with(const std::string& name, const std::string& value) {
  return thrown([&] { Worker({.settings = {{name, value}}}); });
}

TEST(BadSettings, AMisspeltNameGetsTheNearestOne) {
  EXPECT_TRUE(mentions(start_with("peer_timout", "2s").text, "peer_timeout"));
  EXPECT_TRUE(mentions(start_with("links", "smh").text, "did you mean shm"));
  const Process fresh([](Pipe&) {
    setenv("WEFT_LINK", "tcp", 1);
    testing::internal::CaptureStderr();
    const Worker worker;
    EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "did you mean WEFT_LINKS"));
  });
}

TEST(BadSettings, ABadValueIsRefusedAtStartUpWithWhatIsAllowed) {
  const std::array<std::string, 3> cases[] = {{"eager_limit", "64 parsecs", "0 to 4MiB"},
                                              {"eager_limit", "5MiB", "0 to 4MiB"},
                                              {"eager_limit", "-1", "0 to 4MiB"},
                                              {"eager_limit", "nan", "0 to 4MiB"},
                                              {"eager_limit", "18446744073709551617", "0 to 4MiB"},
                                              {"eager_limit", "16777216TiB", "0 to 4MiB"},
                                              {"peer_timeout", "2KiB", "10ms to"},
                                              {"peer_timeout", "0", "10ms to"},
                                              {"handshake_limit", "18446744073709551617", "1 to"},
                                              {"encrypt", "maybe", "yes or no"},
                                              {"log", "loud", "debug"},
                                              {"links", "pigeon", "tcp"},
                                              {"interfaces", "nosuch0", "lo"}};
  for (const auto& [name, value, allowed] : cases) {
    const Thrown error = start_with(name, value);
    EXPECT_EQ(error.code, Errc::invalid_argument) << name << "=" << value;
    for (const std::string& part : {name, value, allowed}) EXPECT_TRUE(mentions(error.text, part));
  }
  // This value is not repeated, since it might be an address with its token.
  EXPECT_TRUE(mentions(start_with("listen", "127.0.0.1:99999").text, "65535"));
}

TEST(GoodSettings, ValuesAreReadAsPeopleTypeThem) {
  EXPECT_EQ(start_with("peer_timeout", "2S").text, "");
  EXPECT_EQ(start_with("peer_timeout", "inf").text, "");
  EXPECT_EQ(start_with("encrypt", "Yes").text, "");
  for (const char* size : {"1k", "1 KiB", "1024"}) {
    Worker near({.links = "shm, TCP", .settings = {{"eager_limit", size}}});
    Worker far({.links = "tcp"});
    const Peer peer = near.connect(far.address());
    const Data payload(1025);
    peer.send(tag, {payload.data(), 1024}).get();
    EXPECT_EQ(peer.send(tag, payload).timeout(10ms).wait().error, Errc::timed_out) << size;
  }
}

TEST(GoodSettings, OptionsWinOverTheEnvironment) {
  const Process fresh([](Pipe&) {
    setenv("WEFT_LINKS", "tcp", 1);
    Worker both({.links = "shm,tcp"});
    for (const std::string links : {"", "shm"}) {
      Worker worker({.links = links});
      const Peer peer = worker.connect(both.address());
      peer.send(tag, {}).get();
      EXPECT_EQ(peer.link(), links.empty() ? "tcp" : "shm");
    }
  });
}

}  // namespace
}  // namespace weft::test
