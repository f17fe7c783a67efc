// Implements Simulation, with a Wire and a Route that put packets on the simulated network.
#include "datagram/simulation.hpp"

namespace weft::test {
namespace {

// The links want one, but nothing here sleeps on it.
Reactor& idle_reactor() {
  static Reactor reactor;
  return reactor;
}

}  // namespace

class Simulation::Route final : public datagram::Route {
 public:
  explicit Route(Node& node) : node_(node) {}

  void offer(Writer& ours) override { ours.put(node_.address); }
  void accept(Reader& theirs) override { peer_ = theirs.get<std::size_t>(); }
  std::size_t capacity() const override { return node_.simulation.conditions.capacity; }
  std::size_t mtu() const override { return node_.simulation.conditions.mtu; }
  std::size_t room() override { return datagram::PacketBatch::max_packets; }

  void send(const datagram::PacketBatch& packets) override {
    packets.for_each([&](ConstSpan packet) {
      node_.simulation.carry(node_.address, peer_, Writer().raw(packet).raw(packets.tail).take());
    });
  }

 private:
  Node& node_;
  std::size_t peer_ = 0;
};

class Simulation::Wire final : public datagram::Wire {
 public:
  explicit Wire(Node& node) : node_(node) {}

  std::unique_ptr<datagram::Route> open(const HandshakeInfo& /*handshake*/) override {
    return std::make_unique<Route>(node_);
  }
  void answer(ConstSpan packet) override {
    node_.simulation.carry(node_.address, origin_, Writer().raw(packet).take());
  }
  std::string describe() const override { return "simulated"; }

  std::size_t poll(datagram::PacketSink& sink) override {
    std::size_t count = 0;
    for (bool more = true; more && !node_.arrived.empty(); node_.arrived.pop_front(), ++count) {
      auto& [from, packet] = node_.arrived.front();
      origin_ = from;
      more = sink.on_packets(packet, packet.size());
    }
    return count;
  }

 private:
  Node& node_;
  std::size_t origin_ = 0;
};

Simulation::Node::Node(Simulation& in, const Options& options)
    : simulation(in), address(in.nodes_.size()), owner(idle_reactor(), options) {
  restart();
}

void Simulation::Node::restart() {
  mute = true;
  for (Talker& talker : talkers) talker.channel.reset();
  link =
      std::make_unique<datagram::Mux>(owner.context, std::make_unique<Wire>(*this), [this] { return simulation.now; });
  mute = false;
}

Simulation::~Simulation() {
  tap = nullptr;
  for (Node& node : nodes_) {
    node.talkers.clear();
    node.link.reset();
  }
}

std::pair<Talker&, Talker&> Simulation::join(Node& from, const Script& forth, Node& to, const Script& back,
                                             bool encrypt) {
  Talker& near = from.talkers.emplace_back(forth, back);
  Talker& far = to.talkers.emplace_back(back, forth);
  introduce(*from.link, near, *to.link, far, {.encrypt = encrypt});
  near.channel->start(near, {});
  far.channel->start(far, {});
  from.busy = to.busy = true;
  return {near, far};
}

void Simulation::inject(std::size_t from, std::size_t to, Buffer packet, Duration delay) {
  flights_.emplace(now + delay, Flight{from, to, std::move(packet)});
}

void Simulation::carry(std::size_t from, std::size_t to, Buffer packet) {
  ++packets_sent;
  if (nodes_[from].mute || (tap && !tap(from, packet)) || packet.size() > conditions.mtu || chance(conditions.loss))
    return;
  Duration wait = conditions.delay;
  if (to == 0 && conditions.bytes_per_second != 0) {
    const auto time_for = [&](std::size_t bytes) {
      return Duration(static_cast<Duration::rep>(1e9 * static_cast<double>(bytes) / conditions.bytes_per_second));
    };
    if (queue_empties_ - now > time_for(conditions.queue_bytes)) return;
    queue_empties_ = std::max(queue_empties_, now) + time_for(packet.size());
    wait += queue_empties_ - now;
  }
  const auto jitter = [&] { return Duration(up_to(conditions.jitter.count())); };
  if (chance(conditions.duplication)) inject(from, to, packet, wait + 2 * jitter());
  inject(from, to, std::move(packet), wait + jitter());
}

bool Simulation::run(Duration limit, const std::function<bool()>& done) {
  for (const Time end = now + limit; !done();) {
    Time next = end;
    for (Node& node : nodes_) {
      if (node.stopped) continue;
      if (node.busy || !node.arrived.empty() || node.link->deadline() <= now) {
        node.busy = node.link->poll() != 0;
        for (Talker& talker : node.talkers) {
          if (talker.channel) talker.talk();
        }
        if (node.link->poll() != 0) node.busy = true;
      }
      next = std::min(next, node.busy ? now + 1us : node.link->deadline());
    }
    if (now == end) break;
    if (!flights_.empty()) next = std::min(next, flights_.begin()->first);
    now = std::max(now, next);
    for (; !flights_.empty() && flights_.begin()->first <= now; flights_.erase(flights_.begin())) {
      Flight& flight = flights_.begin()->second;
      nodes_[flight.to].arrived.emplace_back(flight.from, std::move(flight.packet));
    }
  }
  return done();
}

}  // namespace weft::test
