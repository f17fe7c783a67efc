#include "multipath/traffic.hpp"

#include <algorithm>

namespace weft::test {
namespace {

constexpr Tag of_key{1}, of_payload{2}, of_number{3};
constexpr std::size_t word_size = sizeof(std::uint64_t);
constexpr std::uint64_t last_round = ~std::uint64_t{0};

}  // namespace

Traffic::Traffic(Side& side, std::size_t size) : side_(side), sent_(size), read_(size) {
  side.worker->receive(of_key, bytes_of(key_)).get();
}

Duration Traffic::round() {
  const auto start = Clock::now();
  const Peer peer = side_.peer;
  fill(sent_, rounds_);
  std::uint64_t before = 0;
  std::vector<Request> requests;
  requests.push_back(peer.send(of_number, bytes_of(rounds_)));
  requests.push_back(peer.send(of_payload, sent_, {.until = Until::matched}));
  requests.push_back(peer.put(key_, word_size, sent_));
  requests.push_back(peer.atomic<std::uint64_t>(AtomicOp::add, key_, 0, 1, &before));
  peer.fence();
  requests.push_back(peer.get(key_, word_size, read_));
  for (Request& request : requests) request.get();
  EXPECT_EQ(before, rounds_);
  EXPECT_TRUE(has_pattern(read_, rounds_));
  ++rounds_;
  return Clock::now() - start;
}

Duration Traffic::until(const std::function<bool()>& condition) {
  Duration longest{};
  while (!condition() && !testing::Test::HasFailure()) longest = std::max(longest, round());
  return longest;
}

void Traffic::finish() { side_.peer.send(of_number, bytes_of(last_round), {.until = Until::matched}).get(); }

void serve_traffic(Side& side, std::size_t size) {
  Data exposed(word_size + size);
  Data payload(size);
  const Region region = side.worker->expose(exposed);
  const RemoteKey key = region.key();
  side.peer.send(of_key, bytes_of(key)).get();
  for (std::uint64_t expected = 0, number = 0;; ++expected) {
    side.worker->receive(of_number, bytes_of(number), {.from = side.peer}).get();
    if (number == last_round) return;
    ASSERT_EQ(number, expected);
    side.worker->receive(of_payload, payload, {.from = side.peer}).get();
    ASSERT_TRUE(has_pattern(payload, number));
  }
}

PathStatus path_of(const Peer& peer, std::size_t number) {
  const std::vector<PathStatus> paths = peer.paths();
  const std::string subnet = "10.77." + std::to_string(number) + ".";
  const auto found = std::ranges::find_if(paths, [&](const PathStatus& each) { return each.name.starts_with(subnet); });
  return found != paths.end() ? *found : PathStatus();
}

std::size_t count_paths(const Peer& peer, PathState state) {
  return std::ranges::count(peer.paths(), state, &PathStatus::state);
}

LogLines::LogLines() {
  on_log([this](LogLevel, std::string_view line) {
    const std::lock_guard lock(mutex_);
    text_.append(line) += '\n';
  });
}

std::string LogLines::text() {
  const std::lock_guard lock(mutex_);
  return text_;
}

}  // namespace weft::test
