// A random UCP program, which prints what it observes. Its choices depend only on its seed, and it prints only what UCP
// specifies, so every implementation of UCP must give the same transcript.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <random>

#include "ucp/buffer.hpp"
#include "ucp/operation.hpp"

namespace weft::test::ucx {

struct Member {
  explicit Member(std::shared_ptr<Context> its_context) : context(std::move(its_context)), worker(*context) {}

  std::shared_ptr<Context> context;  // some share one
  Worker worker;
};

// One direction between two endpoints that belong together.
struct Route {
  Member& from;
  Endpoint& out;
  Member& to;
  Endpoint& in;
  bool from_listener;
};

// A call with its payload.
struct Transfer : Operation {
  Transfer(Layout layout, std::size_t its_size, std::uint64_t seed) : buffer(layout, its_size, seed), size(its_size) {}

  Buffer buffer;
  std::size_t size;
  bool freed = false;  // so its outcome is unknown
};

// UCX's own faults may change the form of a call, but not what is drawn or printed. Weft gets every form.
bool on_ucx();
std::string checksum(std::span<const std::byte> bytes);

class Program : Pinned {
 public:
  explicit Program(std::uint64_t seed);
  void run();

  std::uint64_t draw() { return random_(); }
  std::size_t below(std::size_t limit) { return draw() % limit; }
  bool one_in(std::size_t cases) { return below(cases) == 0; }
  std::size_t some_size();
  Layout some_layout(bool plain = false);  // a plain one is bytes, whatever is drawn
  Route some_route();
  // It lives as long as the program.
  Transfer& transfer(std::size_t size, Layout layout);
  // Chooses the options of an _nbx call. A plain one only draws them.
  Operation& vary(Transfer& transfer, const Member& member, bool plain = false);
  // May give up the request of a call that has started, now or in its callback.
  void maybe_let_go(Transfer& transfer);
  void maybe_progress();

  void print(const std::string& line) const;
  // Waits for it, and prints its status.
  void report(const std::string& what, Transfer& transfer) const;

 private:
  struct Channel {
    Member* members[2];
    std::shared_ptr<Endpoint> ends[2];  // the same, if a worker talks to itself
    bool from_listener = false;
  };

  Member& some_member() { return members_[below(members_.size())]; }
  void connect_by_address(Member& first, Member& second);
  void connect_by_listener();
  void close(std::size_t index);
  void check_the_rules() const;

  std::uint64_t seed_;
  std::mt19937_64 random_;
  std::deque<Member> members_;
  std::vector<Channel> channels_;
  std::list<Transfer> transfers_;
};

// Starts a stream receive that waits for all its bytes.
Transfer& read_all(Program& program, const Route& route, std::size_t size);

// Episodes. Each takes all that it sent.
void play_tags(Program& program);
void play_active_messages(Program& program);
void play_stream(Program& program);
void play_accesses(Program& program);

}  // namespace weft::test::ucx
