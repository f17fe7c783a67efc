// The short pieces of the guide, run by one worker that talks to itself.
#include <array>
#include <chrono>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>
#include <weft/weft.hpp>

namespace {

using namespace std::literals;

void several_at_once(weft::Worker& worker, weft::Peer peer) {
  const std::vector<double> out(1000, 0.5);
  std::vector<double> in(1000);
  weft::Request receiving = worker.receive(weft::Tag{7}, in, {.from = peer});
  weft::Request sending = peer.send(weft::Tag{7}, out);
  sending.get();
  std::cout << receiving.get().size << " bytes\n";
}

void unknown_length(weft::Worker& worker, weft::Peer peer) {
  peer.send(weft::Tag{0x142}, "of any length"sv).detach();

  constexpr weft::Tag family{0x100};
  const weft::ReceiveOptions any_member{.ignore = 0xff};
  worker.arrival(family, any_member).get();
  weft::Claim claim = worker.claim(family, any_member).value();
  std::string text(claim.info().size, ' ');
  std::move(claim).receive(text).get();
  std::cout << text << '\n';
}

void giving_up(weft::Worker& worker) {
  std::array<char, 64> text;
  const weft::Outcome got = worker.receive(weft::Tag{9}, text).timeout(10ms).wait();
  if (got.error == weft::Errc::timed_out) std::cout << "nothing came\n";
}

void active_message(weft::Worker& worker, weft::Peer peer) {
  constexpr weft::HandlerId note{1};
  bool heard = false;
  worker.on_message(note, [&](const weft::Message& message) {
    std::cout << message.header().size() << " bytes of header, " << message.payload().size() << " of payload\n";
    heard = true;
  });
  peer.send_active(note, "from"sv, "a friend"sv).get();
  while (!heard) worker.wait();
}

void remote_memory(weft::Worker& worker, weft::Peer peer) {
  std::vector<int> table(100);
  const weft::Region region = worker.expose(table);
  const weft::RemoteKey key = region.key();  // for the peer, in any message

  const std::array<int, 2> pair = {3, 4};
  peer.put(key, 10 * sizeof(int), pair).get();
  std::cout << "the table holds " << table[10] << " and " << table[11] << '\n';
}

void several_workers() {
  weft::Context context({.listen = "127.0.0.1:0"});
  weft::Worker first(context);
  weft::Worker second(context);
  const weft::Region shared = context.allocate(4096);

  weft::Worker client;
  client.connect(context.address()).put(shared.key(), 0, "through either"sv).get();
  std::cout << reinterpret_cast<const char*>(shared.bytes().data()) << '\n';
}

}  // namespace

int main() {
  weft::Worker worker;
  const weft::Peer self = worker.connect(worker.address());
  several_at_once(worker, self);
  unknown_length(worker, self);
  giving_up(worker);
  active_message(worker, self);
  remote_memory(worker, self);
  several_workers();
}
