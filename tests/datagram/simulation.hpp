// A seeded network in virtual time, under the real reliability layer.
#pragma once

#include <deque>
#include <map>
#include <random>

#include "datagram/talker.hpp"
#include "link/datagram/mux.hpp"

namespace weft::test {

struct Conditions {
  double loss = 0;
  double duplication = 0;
  Duration delay = 20us;
  Duration jitter{};  // a further delay of up to this, which reorders
  std::size_t mtu = 1472;
  std::size_t capacity = 1 << 20;  // what each end offers
  // If not 0, all that goes to the first node passes one queue, which is emptied at this rate and drops at its tail.
  double bytes_per_second = 0;
  std::size_t queue_bytes = 0;
};

class Simulation {
 public:
  struct Node {
    Node(Simulation& in, const Options& options);
    // As a new process at the same address would: it forgets every channel, and says nothing.
    void restart();

    Simulation& simulation;
    std::size_t address;
    Owner owner;
    std::deque<std::pair<std::size_t, Buffer>> arrived;  // with their origins
    std::unique_ptr<datagram::Mux> link;
    std::deque<Talker> talkers;
    bool mute = false;     // what it sends vanishes
    bool stopped = false;  // it is not polled
    bool busy = true;      // its last poll did something
  };

  Simulation(std::uint64_t seed, const Conditions& initial) : conditions(initial), random(seed) {}
  ~Simulation();

  Node& add_node(const Options& options = {}) { return nodes_.emplace_back(*this, options); }
  // Starts a channel, and returns the ends at `from` and `to`.
  std::pair<Talker&, Talker&> join(Node& from, const Script& forth, Node& to, const Script& back, bool encrypt = false);
  // Polls a node only when a sleeper would be woken, so that a missing deadline shows as a hang. Returns done().
  bool run(Duration limit, const std::function<bool()>& done = [] { return false; });

  // Puts a packet on its way, unaffected by the conditions.
  void inject(std::size_t from, std::size_t to, Buffer packet, Duration delay = {});
  bool chance(double probability) { return std::bernoulli_distribution(probability)(random); }
  std::size_t up_to(std::size_t most) { return std::uniform_int_distribution<std::size_t>(0, most)(random); }

  Conditions conditions;
  std::mt19937_64 random;
  Time now = Time() + 1h;
  std::size_t packets_sent = 0;
  // Sees each packet before the conditions apply, and may change it. False drops it.
  std::function<bool(std::size_t from, Buffer& packet)> tap;

 private:
  class Wire;
  class Route;
  struct Flight {
    std::size_t from;
    std::size_t to;
    Buffer packet;
  };

  void carry(std::size_t from, std::size_t to, Buffer packet);

  std::multimap<Time, Flight> flights_;
  Time queue_empties_{};
  std::deque<Node> nodes_;
};

}  // namespace weft::test
