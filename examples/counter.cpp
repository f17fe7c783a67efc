// A counter and a lock that several processes share. They live in the memory of a host that takes no part.
//
// counter          prints its address, waits for three members, and prints what they made of the words
// counter ADDRESS  is one member
#include <cstddef>
#include <cstring>
#include <iostream>
#include <thread>
#include <vector>
#include <weft/weft.hpp>

namespace {

constexpr std::size_t member_count = 3;
constexpr int rounds = 200;
constexpr weft::Tag join{1};
constexpr weft::Tag start{2};
constexpr weft::Tag finish{3};

struct Shared {
  std::uint64_t counter;  // changed by atomics alone
  std::uint64_t lock;     // 1 while a member holds it
  std::uint64_t balance;  // read and written back, under the lock
};

// A member that dies between these two leaves the lock taken.
void lock(weft::Peer host, const weft::RemoteKey& key) {
  for (std::uint64_t before = 0;; std::this_thread::yield()) {
    host.compare_exchange(key, offsetof(Shared, lock), 0, 1, &before).get();
    if (before == 0) return;
  }
}

void unlock(weft::Peer host, const weft::RemoteKey& key) {
  host.atomic<std::uint64_t>(weft::AtomicOp::exchange, key, offsetof(Shared, lock), 0).get();
}

void run_member(weft::Worker& worker, weft::Peer host) {
  weft::RemoteKey key{};
  host.send(join, {}).get();
  worker.receive(start, std::span(&key, 1), {.from = host}).get();

  for (int round = 0; round < rounds; ++round) {
    host.atomic<std::uint64_t>(weft::AtomicOp::add, key, offsetof(Shared, counter), 1).get();

    std::uint64_t balance = 0;
    lock(host, key);
    host.get(key, offsetof(Shared, balance), std::span(&balance, 1)).get();
    balance += 10;
    host.put(key, offsetof(Shared, balance), std::span(&balance, 1)).get();
    unlock(host, key);
  }
  host.send(finish, {}).get();
}

void run_host(weft::Worker& worker) {
  const weft::Region region = worker.allocate(sizeof(Shared));
  const weft::RemoteKey key = region.key();
  std::cout << worker.address().str() << '\n' << std::flush;

  std::vector<weft::Peer> members(member_count);
  for (weft::Peer& member : members) member = worker.receive(join, {}).get().peer;
  for (const weft::Peer member : members) member.send(start, std::span(&key, 1)).get();
  for (const weft::Peer member : members) worker.receive(finish, {}, {.from = member}).get();

  Shared shared{};
  std::memcpy(&shared, region.bytes().data(), sizeof shared);
  std::cout << "counter " << shared.counter << ", balance " << shared.balance << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  weft::Worker worker;
  argc > 1 ? run_member(worker, worker.connect(argv[1])) : run_host(worker);
} catch (const std::exception& error) {
  std::cerr << "counter: " << error.what() << '\n';
  return 1;
}
