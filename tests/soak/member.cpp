#include "soak/member.hpp"

#include "support/system.hpp"

namespace weft::test {
namespace {

constexpr std::size_t largest = 300 * kib;  // well above every protocol switch
constexpr std::size_t word = sizeof(std::uint64_t);
constexpr std::size_t most_unfinished = 48;
constexpr HandlerId keys_handler{1};
constexpr HandlerId payload_handler{2};

// A tag is a stream in its top byte, and the message's number, which also seeds its bytes.
constexpr std::uint64_t number_bits = (std::uint64_t{1} << 56) - 1;
Tag tag_for(std::uint64_t stream, std::uint64_t number) { return Tag{stream << 56 | number}; }
std::uint64_t number_in(Tag tag) { return static_cast<std::uint64_t>(tag) & number_bits; }

// A stream outside the models. Those that are sent before an abort have the number 0, and may be lost.
constexpr std::uint64_t farewell = 0x7f;
constexpr std::uint64_t never_sent = 0x7e;

// Far longer than any stop or partition, and the timeouts that follow it.
Duration hang_limit() { return stretched(30s); }

// Pairs on one host share memory. Between the hosts, two even slots take tcp, and other pairs udp.
Options options_for(std::size_t slot, bool failover) {
  Options options{.links = slot % 2 == 0 ? "shm,tcp,udp" : "shm,udp", .settings = {{"unexpected_limit", "2MiB"}}};
  if (failover) {
    options.settings.insert({{"failover", "yes"}, {"log", "off"}});
  } else {
    options.peer_timeout = short_timeout();
  }
  return options;
}

}  // namespace

Member::Member(std::size_t slot, std::uint64_t seed, Pipe& pipe, bool failover)
    : pipe_(pipe), random_(seed), slot_(slot), worker_(options_for(slot, failover)) {
  worker_.on_peer([this](Peer peer, std::error_code error) {
    const Spared spared;
    on_peer(peer, error);
  });
  worker_.on_message(keys_handler, [this](const Message& message) {
    const Spared spared;
    if (message.peer().error()) return;
    std::vector<RemoteKey>& keys = models_[message.peer().id()].keys;
    ASSERT_TRUE(keys.empty());
    keys.resize(2);
    ASSERT_EQ(message.size(), 2 * sizeof(RemoteKey));
    std::memcpy(keys.data(), message.payload().data(), message.size());
  });
  worker_.on_message(payload_handler, [this](const Message& message) {
    const Spared spared;
    const std::uint64_t number = message.data().value();
    check_order(message.peer(), active, number);
    auto buffer = std::make_shared<Data>(message.size());
    follow(message.claim().receive(*buffer), false,
           [buffer, number](bool done) { EXPECT_TRUE(!done || has_pattern(*buffer, number)); });
  });
  pipe_.write(worker_.address().str());
}

template <class Next>
void Member::follow(Request request, bool may_be_cancelled, const Next& next) {
  const std::uint64_t id = next_operation_++;
  unfinished_.emplace(id, Clock::now());
  std::move(request).then([=, this](const Outcome& outcome) {
    const Spared spared;
    EXPECT_EQ(unfinished_.erase(id), 1U) << "an operation finished twice";
    const std::error_code error = outcome.error;
    if (!error) {
      const auto link = std::ranges::find(Report::links, outcome.peer.link()) - Report::links.begin();
      if (link < std::ssize(Report::links)) ++report_.succeeded.at(link);
    } else if (may_be_cancelled && (error == Errc::cancelled || error == Errc::timed_out)) {
      ++report_.cancelled;
    } else {
      // Nothing fails but with its peer. A closing end cancels the sends that nobody has matched.
      EXPECT_TRUE(outcome.peer.error() || error == Errc::cancelled) << error.message() << outcome.peer.explain();
      ++report_.failed;
    }
    next(!error);
  });
}

void Member::run() {
  while (obey() && !testing::Test::HasFailure()) {
    for (std::size_t burst = storm_ ? up_to(8) : 0; burst > 0 && unfinished_.size() < most_unfinished; --burst) {
      act((slot_ + 1 + up_to(members - 2)) % members);
    }
    if (storm_ && up_to(2000) == 0) usleep(up_to(100'000));  // it computes, and its keeper stands in
    for (const auto until = Clock::now() + 4ms; Clock::now() < until;) drive();
  }
}

void Member::drive() {
  try {
    const Spared spared(false);
    worker_.wait(2ms);
  } catch (const std::bad_alloc&) {
    EXPECT_GT(faults_.failed, 0U);
  }
  receive();
  if (!unfinished_.empty() && Clock::now() - unfinished_.begin()->second > hang_limit()) {
    throw std::runtime_error("an operation never finished");
  }
}

bool Member::obey() {
  while (pipe_.readable()) {
    const std::string text = pipe_.read();
    switch (static_cast<Order>(text.at(0))) {
      case Order::address: addresses_.at(text.at(1)) = text.substr(2); continue;
      case Order::storm:
      case Order::steady:
        storm_ = true;
        steady_ = static_cast<Order>(text[0]) == Order::steady;
        continue;
      case Order::starve: starve(); continue;
      case Order::feed: feed(); break;
      case Order::quiet: quieten(); break;
      case Order::calm: calm_down(); break;
      case Order::watch: watch(); break;
      case Order::listen: listen(); break;
      case Order::verify: verify(); break;
      case Order::sum: check_sums(); break;
      case Order::dial: dial_afresh(); break;
      case Order::redial:
        for (std::size_t step = 1; step < members; ++step) redial((slot_ + step) % members);
        break;
      case Order::part: part_from_all(); break;
      case Order::report: break;
      case Order::end: return false;
    }
    report_.descriptors = open_descriptors();
    report_.resident = resident_bytes();
    report_.paths_lost = worker_.statistics().paths_lost;
    pipe_.tell(std::exchange(report_, {}));
  }
  return true;
}

void Member::starve() {
  faults_.first = faults_.seen + up_to(10);
  faults_.last = up_to(1) == 0 ? AllocationFaults::none : faults_.first + up_to(20);
  fail_allocations(&faults_);
}

void Member::feed() {
  fail_allocations(nullptr);
  report_.failed_allocations += faults_.failed.exchange(0);
}

void Member::quieten() {
  storm_ = false;
  drive();
  while (!unfinished_.empty()) drive();
}

bool Member::reach(Peer peer) {
  bool reached = false;
  send(peer, claimed);
  follow(peer.flush(), false, [&reached](bool done) { reached = done; });
  while (!unfinished_.empty()) drive();
  return reached;
}

// With the faults over, all that was begun must end, and every other member must be reached again.
void Member::calm_down() {
  storm_ = false;
  const auto start = Clock::now();
  for (std::size_t other = 0; other < members; ++other) {
    for (bool reached = other == slot_; !reached;) {
      const Peer peer = worker_.connect(addresses_[other]);
      ASSERT_LT(Clock::now() - start, hang_limit()) << peer.explain();
      reached = reach(peer);
    }
  }
}

void Member::part_from_all() {
  for (std::size_t other = 0; other < members; ++other) {
    if (other != slot_) follow(worker_.connect(addresses_[other]).close(), true, [](bool) {});
  }
  // A peer that went unheard, on udp or behind a partition, while nothing waited for it is still there. So are the
  // regions that were lent to it.
  for (const auto& [id, model] : models_) {
    if (model.peer.error()) continue;
    ++report_.died_idle;
    follow(model.peer.close(), true, [](bool) {});
  }
  while (!unfinished_.empty()) drive();
}

// ---- Drills, in which the conductor injects one fault and nothing else may go wrong

void Member::watch() {
  for (std::size_t step = 1; step < members; ++step) {
    watched_.push_back(worker_.connect(addresses_[(slot_ + step) % members]));
    EXPECT_TRUE(reach(watched_.back())) << watched_.back().explain();
  }
}

void Member::listen() {
  for (const Peer peer : watched_) listening_.push_back(worker_.receive(tag_for(never_sent, 0), {}, {.from = peer}));
}

void Member::verify() {
  for (const Peer peer : std::exchange(watched_, {})) {
    EXPECT_TRUE(!peer.error() && reach(peer)) << "a healthy peer was blamed: " << peer.explain();
  }
  listening_.clear();
}

void Member::check_sums() {
  for (const auto& [id, model] : models_) {
    for (std::size_t region = 0; region < model.keys.size(); ++region, ++report_.sums_checked) {
      std::uint64_t sum = 0;
      model.peer.get(model.keys[region], 0, bytes_of(sum)).get();
      EXPECT_EQ(sum, model.sums.at(region)) << model.peer.explain();
    }
  }
}

// A connection from before the outage may fail first, since the other end may have given it up.
void Member::dial_afresh() {
  for (std::size_t step = 1; step < members; ++step) {
    const std::string& address = addresses_[(slot_ + step) % members];
    if (const Peer old = worker_.connect(address); !old.link().empty() && reach(old)) continue;
    const Peer peer = worker_.connect(address);
    EXPECT_TRUE(reach(peer)) << "it is locked out: " << peer.explain();
  }
}

void Member::redial(std::size_t other) {
  std::vector<Request> closes;
  for (int round = 0; round < 6; ++round, ++report_.redials) {
    const Peer peer = worker_.connect(addresses_[other]);
    const bool orderly = up_to(3) != 0;
    const std::uint64_t number = orderly ? 1 + up_to(1000) : 0;
    // A copy is reported as sent before there is a connection.
    const Data payload = pattern(up_to(8 * kib), number);
    const Outcome sent = peer.send(tag_for(farewell, number), payload, {.copy = up_to(1) == 0}).wait();
    ASSERT_EQ(sent.error, no_error) << peer.explain();
    if (orderly) {
      ++report_.farewells_sent;
      closes.push_back(peer.close());
    } else {
      peer.abort();
    }
  }
  for (Request& close : closes) {
    const Outcome closed = close.wait();
    EXPECT_EQ(closed.error, no_error) << closed.peer.explain();
  }
}

void Member::receive_farewells() {
  while (std::optional<Claim> claim = worker_.claim(tag_for(farewell, 0), {.ignore = number_bits})) {
    const std::uint64_t number = number_in(claim->info().tag);
    if (number == 0) continue;
    const auto buffer = std::make_shared<Data>(claim->info().size);
    follow(std::move(*claim).receive(*buffer), false,
           [=, this](bool done) { report_.farewells_received += done && has_pattern(*buffer, number) ? 1 : 0; });
  }
}

// ---- Starting operations

std::size_t Member::some_size() { return up_to(std::min(largest, std::size_t{1} << up_to(19))); }

void Member::act(std::size_t other) {
  const Peer peer = worker_.connect(addresses_[other]);
  const std::size_t choice = up_to(1999);
  if (choice < 2 && !steady_) {
    choice == 0 ? peer.abort() : follow(peer.close(), true, [](bool) {});
    if (up_to(1) == 0) return;
    ++report_.redials;
    return send(worker_.connect(addresses_[other]), claimed);
  }
  if (choice < 40) return peer.fence();
  if (choice < 80) return follow(peer.flush(), false, [](bool) {});
  Model& model = models_[peer.id()];
  if (choice < 1400 || model.keys.empty()) return send(peer, static_cast<Stream>(up_to(streams - 1)));
  if (choice < 1700 || model.writing) return add(peer, model);
  write_and_read_back(peer, model);
}

void Member::send(Peer peer, Stream stream) {
  const std::uint64_t number = models_[peer.id()].sent[stream]++;
  const auto payload = std::make_shared<Data>(pattern(some_size(), number));
  const SendOptions options{.until = static_cast<Until>(up_to(2)), .data = number};
  Request request = stream == active ? peer.send_active(payload_handler, {}, *payload, options)
                                     : peer.send(tag_for(stream, number), *payload, options);
  if (stream == cancellable) request = std::move(request).timeout(up_to(300) * 1us);
  follow(std::move(request), stream == cancellable, [this, peer, payload](bool) {
    // A peer that was never reached is not reported as having left.
    if (peer.error() && peer.link().empty()) models_.erase(peer.id());
  });
}

// Each region starts with its word. A cancelled put may still land, so a fence follows every put.
void Member::write_and_read_back(Peer peer, Model& model) {
  const RemoteKey key = model.keys[up_to(1)];
  const std::uint64_t seed = random_();
  const auto bytes = std::make_shared<Data>(pattern(some_size(), seed));
  const std::uint64_t offset = word + up_to(largest - bytes->size());
  const auto sometimes_cut = [this](Request request) {
    return up_to(4) == 0 ? std::move(request).timeout(up_to(200) * 1us) : std::move(request);
  };
  model.writing = true;
  follow(sometimes_cut(peer.put(key, offset, *bytes)), true, [=, this](bool written) {
    peer.fence();
    const auto copy = std::make_shared<Data>(bytes->size());
    follow(sometimes_cut(peer.get(key, offset, *copy)), true, [=, this](bool read) {
      EXPECT_TRUE(!written || !read || has_pattern(*copy, seed)) << peer.explain();
      peer.fence();
      if (!peer.error()) models_[peer.id()].writing = false;
    });
  });
}

void Member::add(Peer peer, Model& model) {
  const std::size_t region = up_to(1);
  const std::uint64_t amount = up_to(1000);
  const std::uint64_t expected = std::exchange(model.sums[region], model.sums[region] + amount);
  const auto before = std::make_shared<std::uint64_t>();
  follow(peer.atomic(AtomicOp::add, model.keys[region], 0, amount, before.get()), false,
         [=](bool done) { EXPECT_TRUE(!done || *before == expected) << peer.explain(); });
}

// ---- Receiving

void Member::on_peer(Peer peer, std::error_code error) {
  if (error) return left_.push_back(peer);
  Model& model = models_[peer.id()];
  model.peer = peer;
  model.exposed.resize(word + largest);
  model.lent.push_back(worker_.expose(model.exposed));
  model.lent.push_back(worker_.allocate(word + largest));
  const std::array keys{model.lent[0].key(), model.lent[1].key()};
  follow(peer.send_active(keys_handler, {}, keys, {.copy = true}), false, [](bool) {});
}

// Only a cancelled send leaves a gap, and the large ones that a peer took with it when it went.
void Member::check_order(Peer from, Stream stream, std::uint64_t number) {
  std::uint64_t& next = models_[from.id()].received[stream];
  if (stream == cancellable || from.error()) {
    EXPECT_GE(number, next) << from.explain();
  } else {
    EXPECT_EQ(number, next) << "in stream " << int{stream} << " of " << from.explain();
  }
  next = number + 1;
}

void Member::receive() {
  receive_farewells();
  for (const Stream stream : {claimed, cancellable}) {
    while (std::optional<Claim> claim = worker_.claim(tag_for(stream, 0), {.ignore = number_bits})) {
      const Outcome info = claim->info();
      const std::uint64_t number = number_in(info.tag);
      check_order(info.peer, stream, number);
      EXPECT_EQ(info.data, number);
      const auto buffer = std::make_shared<Data>(info.size);
      Request request = std::move(*claim).receive(*buffer);
      if (stream == cancellable && up_to(3) == 0) request = std::move(request).timeout(up_to(100) * 1us);
      follow(std::move(request), stream == cancellable,
             [buffer, number](bool done) { EXPECT_TRUE(!done || has_pattern(*buffer, number)); });
    }
  }
  while (posted_.size() < 4 || posted_.front().request.done()) {
    Data buffer;
    if (posted_.size() == 4) {
      const Outcome outcome = posted_.front().request.wait();
      buffer = std::move(posted_.front().buffer);
      posted_.pop_front();
      check_order(outcome.peer, posted, number_in(outcome.tag));
      EXPECT_TRUE(outcome.error || has_pattern(std::span(buffer).first(outcome.size), number_in(outcome.tag)));
    }
    buffer.resize(largest);
    Request request = worker_.receive(tag_for(posted, 0), buffer, {.ignore = number_bits});
    posted_.push_back({std::move(buffer), std::move(request)});
  }
  if (worker_.probe({}, {.ignore = any_tag})) return;
  for (const Peer peer : std::exchange(left_, {})) models_.erase(peer.id());
}

}  // namespace weft::test
