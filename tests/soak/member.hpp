// One process of the soak test. It does random operations with the others, and checks each outcome against a model
// of what every connection has carried.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <random>
#include <unordered_map>

#include "support/failing_new.hpp"
#include "support/pair.hpp"

namespace weft::test {

inline constexpr std::size_t members = 6;

// From the conductor. The first four get no answer, and all others but `end` a Report.
enum class Order : char {
  address,  // followed by a slot number and the text of an address
  storm,    // do random operations
  steady,   // the same, but never part from a peer
  starve,   // some or all of Weft's allocations fail
  feed,     // they succeed again
  quiet,    // start nothing more, and finish what was begun
  calm,     // the same, and reach every other member
  part,     // close every connection
  watch,    // note the connection to each other member
  listen,   // wait for a message on each of those, so that silence is judged
  verify,   // each of those must still work
  sum,      // the words in each other member's regions must be the sums of what was added
  dial,     // the first new dial of each other member must work
  redial,   // send, part and dial again at once, many times
  report,
  end,
};

struct Report {
  std::size_t descriptors = 0;
  std::size_t resident = 0;
  std::size_t failed = 0;
  std::size_t cancelled = 0;
  std::size_t died_idle = 0;  // peers whose death nothing waited to hear of
  std::size_t redials = 0;
  std::size_t farewells_sent = 0;  // reported as sent, before an orderly close
  std::size_t farewells_received = 0;
  std::size_t failed_allocations = 0;
  std::size_t sums_checked = 0;
  std::size_t paths_lost = 0;              // so far, and not since the last report
  std::array<std::size_t, 3> succeeded{};  // by link
  static constexpr std::array<std::string_view, 3> links{"shm", "tcp", "udp"};
};

class Member {
 public:
  Member(std::size_t slot, std::uint64_t seed, Pipe& pipe, bool failover);
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  ~Member() { fail_allocations(nullptr); }

  void run();

 private:
  // The kinds of message, each numbered from 0 on each connection.
  enum Stream : std::uint8_t { posted, claimed, cancellable, active, streams };

  // What is known of one connection.
  struct Model {
    Peer peer;  // once it has connected
    std::array<std::uint64_t, streams> sent{};
    std::array<std::uint64_t, streams> received{};
    Data exposed;
    std::vector<Region> lent;             // to the peer alone: one exposed, one allocated
    std::vector<RemoteKey> keys;          // of what the peer has lent
    std::array<std::uint64_t, 2> sums{};  // of the word at the start of each
    bool writing = false;                 // a put has yet to be read back
  };

  struct Posted {
    Data buffer;
    Request request;
  };

  bool obey();
  void starve();
  void feed();
  void quieten();
  void calm_down();
  void part_from_all();
  void drive();
  bool reach(Peer peer);

  void watch();
  void listen();
  void verify();
  void check_sums();
  void dial_afresh();
  void redial(std::size_t other);
  void receive_farewells();

  void act(std::size_t other);
  void send(Peer peer, Stream stream);
  void write_and_read_back(Peer peer, Model& model);
  void add(Peer peer, Model& model);

  void on_peer(Peer peer, std::error_code error);
  void receive();
  void check_order(Peer from, Stream stream, std::uint64_t number);

  // Follows an operation to its one end. `next` is told whether it succeeded, and owns its buffers until then.
  template <class Next>
  void follow(Request request, bool may_be_cancelled, const Next& next);
  std::size_t up_to(std::size_t most) { return random_() % (most + 1); }
  std::size_t some_size();

  const Spared spared_;  // the model needs its memory; drive() and the keeper may go without
  AllocationFaults faults_;
  Pipe& pipe_;
  std::mt19937_64 random_;
  std::size_t slot_;
  std::array<std::string, members> addresses_;
  std::unordered_map<std::uint64_t, Model> models_;  // by the peer's id
  std::vector<Peer> left_;                           // whose models go once their messages have been taken
  std::map<std::uint64_t, Clock::time_point> unfinished_;
  std::uint64_t next_operation_ = 0;
  bool storm_ = false;
  bool steady_ = false;
  std::vector<Peer> watched_;
  std::vector<Request> listening_;
  Report report_;
  std::deque<Posted> posted_;
  Worker worker_;
};

}  // namespace weft::test
