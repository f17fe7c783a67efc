#include "support/pair.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <cstring>
#include <thread>

namespace weft {

void PrintTo(Errc code, std::ostream* out) {
  *out << "weft:" << static_cast<int>(code) << " (" << make_error_code(code).message() << ")";
}

}  // namespace weft

namespace weft::test {
namespace {

constexpr Tag hello{0x6e110};

Options options_of(const LinkCase& link, const SettingMap& side, const Arrangement& arrangement) {
  Options options{.peer_timeout = arrangement.timeout, .thread_safe = arrangement.thread_safe || link.link == "self"};
  options.settings = arrangement.settings;
  options.settings.insert(side.begin(), side.end());
  options.settings.insert(link.both.begin(), link.both.end());
  if (link.link != "self") options.settings.emplace("links", link.link);
  return options;
}

void meet(Side& side, const std::string& link, bool cold) {
  side.pipe.write(side.worker->address().str());
  side.other_address = side.pipe.read();
  const bool dials = side.other != nullptr;
  if (dials || cold) side.peer = side.worker->connect(side.other_address);
  if (cold) return;
  if (dials) side.peer.send(hello, {}).get();
  side.peer = side.worker->receive(hello, {}, {.from = side.peer}).get().peer;
  if (!dials) side.peer.send(hello, {}).get();
  EXPECT_EQ(side.peer.link(), link) << side.peer.explain();
  side.sync();
}

// SABOTAGE_SEED gives every test other faults.
std::uint64_t seed_of_test() {
  const char* const salt = std::getenv("SABOTAGE_SEED");
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  return std::hash<std::string>()(name + (salt != nullptr ? salt : ""));
}

// Each worker stays until both bodies have returned.
void play(const std::function<void(Side&)>& body, Side& side) {
  body(side);
  if (side.other != nullptr && !side.other->running()) return;
  if (!testing::Test::HasFailure()) side.sync();
}

}  // namespace

Thrown thrown(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return {error.code(), error.what()};
  }
  return {};
}

testing::AssertionResult mentions(const std::string& text, const std::string& part) {
  const bool found = strcasestr(text.c_str(), part.c_str()) != nullptr;
  return testing::AssertionResult(found) << '"' << text << (found ? "\" has \"" : "\" lacks \"") << part << '"';
}

void drive_until(Worker& worker, const std::function<bool()>& condition) {
  while (!condition()) worker.wait(1ms);
}

void drive_for(Worker& worker, Duration time) {
  const auto end = Clock::now() + time;
  drive_until(worker, [&] { return Clock::now() >= end; });
}

void drive_until_readable(Worker& worker, const Pipe& pipe) {
  while (!pipe.readable()) {
    if (worker.progress() != 0 || !worker.prepare_to_sleep()) continue;
    pollfd events[] = {{.fd = worker.fd(), .events = POLLIN}, {.fd = pipe.fd(), .events = POLLIN}};
    poll(events, 2, 10);
  }
  worker.progress();
}

std::size_t send_until_blocked(Worker& worker, const std::function<std::error_code(std::uint64_t)>& try_send) {
  std::size_t sent = 0;
  for (int refusals = 0; refusals < 10;) {
    const std::error_code error = try_send(sent);
    if (error && error != Errc::would_block) throw Error(error, "try_send");
    refusals = error ? refusals + 1 : 0;
    sent += error ? 0 : 1;
    if (error) drive_for(worker, 1ms);
  }
  return sent;
}

void Side::compute() const {
  pipe.sync();
  // ThreadSanitizer cannot follow an order that leads through another process. This puts the keeper's writes first.
  if (sanitized && worker) worker->counters();
}

void Side::sync() const {
  pipe.write("");
  if (worker) drive_until_readable(*worker, pipe);
  if (!pipe.read().empty()) throw std::runtime_error("the two sides are out of step");
}

void LinkTest::SetUp() {
  const Network network = GetParam().network;
  if (network == Network::loopback_ipv6 && !has_ipv6()) GTEST_SKIP() << "this machine has no IPv6";
  if (network == Network::two_hosts) {
    SKIP_WITHOUT_HOSTS();
  }
  stage.emplace(GetParam());
}

Stage::Stage(LinkCase link) : link_(std::move(link)) {
  shrink_loads_by(link_.link == "ugni" ? 32 : 1);  // it moves 88 bytes at a time
  if (link_.network == Network::machine) near_host_.emplace(Host::machine());
  if (link_.network == Network::two_hosts) near_host_.emplace(hosts.emplace(link_.paths).near);
  if (link_.sabotaged) {
    static const LabCables lab;
    const Cables& cables = hosts ? static_cast<const Cables&>(*hosts) : lab;
    saboteur_.emplace(cables, Saboteur::Plan{.seed = seed_of_test(), .longest_pause = stretched(200ms)});
  }
  if (link_.prepare != nullptr) link_.prepare();
}

Worker Stage::near_worker(const Arrangement& arrangement) const {
  if (saboteur_) saboteur_->begin();
  return Worker(options_of(link_, link_.near, arrangement));
}

Worker Stage::far_worker(const Arrangement& arrangement) {
  if (hosts && !far_host_) far_host_.emplace(hosts->far);
  return Worker(options_of(link_, link_.far, arrangement));
}

void Stage::run(const Body& near, const Body& far, const Arrangement& arrangement) {
  if (link_.link == "self") return run_on_self(near, far, arrangement);
  Process other([&](Pipe& pipe) {
    Side side{.worker = std::make_shared<Worker>(far_worker(arrangement)), .pipe = pipe};
    meet(side, link_.link, arrangement.cold);
    play(far, side);
  });
  Side side{.worker = std::make_shared<Worker>(near_worker(arrangement)), .pipe = other.pipe, .other = &other};
  meet(side, link_.link, arrangement.cold);
  play(near, side);
}

void Stage::run_on_self(const Body& near, const Body& far, const Arrangement& arrangement) const {
  const auto worker = std::make_shared<Worker>(near_worker(arrangement));
  const Peer itself = worker->connect(worker->address());
  const auto play_one = [&](const Body& body, Pipe& pipe) {
    Side side{.worker = worker, .peer = itself, .pipe = pipe, .other_address = worker->address().str()};
    try {
      play(body, side);
    } catch (const std::exception& error) {
      ADD_FAILURE() << "a side threw: " << error.what();
    }
    shutdown(pipe.fd(), SHUT_WR);
    if (testing::Test::HasFailure()) allow(5s);
  };
  auto pipes = Pipe::make();
  const std::jthread thread([&] { play_one(far, pipes.second); });
  play_one(near, pipes.first);
}

}  // namespace weft::test
