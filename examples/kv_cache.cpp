// A cache of attention keys and values. Clients write and read its slots themselves, under a lease. The slots of a
// client that dies or stalls are used again, but only when nothing more of that client's can land in them.
//
// kv_cache HOST:PORT serve       prints its port, and serves until it is interrupted
// kv_cache HOST:PORT store NAME  writes an entry
// kv_cache HOST:PORT load NAME   reads it back, and checks it
// kv_cache HOST:PORT stall NAME  writes half of it, and then does nothing
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>
#include <weft/weft.hpp>

namespace {

using namespace std::chrono_literals;

constexpr std::size_t slot_count = 4;
constexpr std::size_t block_size = 256 * 1024;  // a slot has one block of keys and one of values
constexpr std::size_t most_clients = 64;
constexpr weft::Duration lease_time = 2s;

// Each call has the entry's name as its payload.
constexpr weft::HandlerId ask_to_write{1};
constexpr weft::HandlerId ask_to_read{2};
constexpr weft::HandlerId finished{3};  // the notification of a put or get
constexpr weft::Tag answer{1};          // two Places, or nothing for a refusal

struct Place {
  weft::RemoteKey key;
  std::uint64_t offset;
};
using Places = std::array<Place, 2>;

class Server {
 public:
  explicit Server(const std::string& listen)
      : worker_({.listen = listen, .settings = {{"message_expiry", "10s"}}}, [this](weft::Newcomer& newcomer) {
          if (clients_.size() >= most_clients) newcomer.refusal = "the cache has all the clients that it can take";
        }) {
    worker_.on_peer([this](weft::Peer peer, std::error_code left) { left ? depart(peer) : arrive(peer); });
    worker_.on_message(ask_to_write, [this](const weft::Message& call) { lend(call, weft::Access::write); });
    worker_.on_message(ask_to_read, [this](const weft::Message& call) { lend(call, weft::Access::read); });
    worker_.on_message(finished, [this](const weft::Message& call) { take_back(call); });
    worker_.on_unknown_message([](const weft::Message& call) { call.peer().abort(); });
  }

  weft::Worker& worker() { return worker_; }

 private:
  struct Lease {
    std::size_t slot;
    bool writes;
    std::vector<weft::Region> grants{};
    weft::Request expiry{};
  };
  struct Client {
    std::map<std::string, Lease> leases;
    weft::Request quiesced;
  };

  static Client& client_of(weft::Peer peer) { return *static_cast<Client*>(peer.user_data()); }
  static std::string name_in(const weft::Message& call) {
    return {reinterpret_cast<const char*>(call.payload().data()), call.payload().size()};
  }

  void arrive(weft::Peer peer) { peer.set_user_data(&clients_[peer.id()]); }

  // A client on this host that was stopped in the middle of a put may still write one piece when it goes on.
  void depart(weft::Peer peer) {
    peer.discard();
    Client& client = client_of(peer);
    client.quiesced = peer.quiesced();
    client.quiesced.then([this, id = peer.id()](const weft::Outcome&) {
      const auto gone = clients_.extract(id);
      for (const auto& [name, lease] : gone.mapped().leases) unref(lease.slot);
      if (!gone.mapped().leases.empty()) std::cout << "reclaimed " << gone.mapped().leases.size() << '\n' << std::flush;
    });
  }

  std::optional<std::size_t> slot_for(const std::string& name, bool writes) const {
    if (!writes) return entries_.contains(name) ? std::optional(entries_.at(name)) : std::nullopt;
    const auto unused = std::ranges::find(users_, 0U);
    return unused != users_.end() ? std::optional<std::size_t>(unused - users_.begin()) : std::nullopt;
  }

  void lend(const weft::Message& call, weft::Access access) {
    const weft::Peer peer = call.peer();
    if (peer.error()) return;
    const bool writes = access == weft::Access::write;
    const std::string name = name_in(call);
    const std::optional<std::size_t> slot = slot_for(name, writes);
    if (!slot || client_of(peer).leases.contains(name)) return peer.send(answer, {}).detach();
    ++users_[*slot];
    Lease& lease = client_of(peer).leases.emplace(name, Lease{*slot, writes}).first->second;
    // A client on this host maps the pools, which is fastest. Any other gets keys for its slot alone.
    Places places;
    for (std::size_t i = 0; i < places.size(); ++i) {
      places[i] = {pools_[i].key(), *slot * block_size};
      if (peer.link() == "shm") continue;
      lease.grants.push_back(pools_[i].grant(peer, places[i].offset, block_size, access));
      places[i] = {lease.grants.back().key(), 0};
    }
    lease.expiry = peer.quiesced().timeout(lease_time);
    lease.expiry.then([peer](const weft::Outcome&) { peer.abort(); });
    peer.send(answer, places, {.copy = true}).detach();
  }

  void take_back(const weft::Message& call) {
    const auto ended = client_of(call.peer()).leases.extract(name_in(call));
    if (!ended) return;
    if (!ended.mapped().writes) return unref(ended.mapped().slot);
    const auto [entry, fresh] = entries_.try_emplace(ended.key(), ended.mapped().slot);
    if (!fresh) unref(std::exchange(entry->second, ended.mapped().slot));
  }

  void unref(std::size_t slot) { --users_[slot]; }

  weft::Worker worker_;
  std::array<weft::Region, 2> pools_{worker_.allocate(slot_count * block_size),
                                     worker_.allocate(slot_count* block_size)};
  std::array<unsigned, slot_count> users_{};  // of each slot: its entry, and its leases
  std::map<std::string, std::size_t> entries_;
  std::map<std::uint64_t, Client> clients_;
};

std::atomic<weft::Worker*> running = nullptr;  // null once a signal has come

void serve(const std::string& listen) {
  weft::on_log([](weft::LogLevel, std::string_view line) { std::clog << "kv_cache: " << line << '\n'; });
  Server server(listen);
  weft::Worker& worker = server.worker();
  running = &worker;
  for (const int signal : {SIGINT, SIGTERM}) {
    std::signal(signal, [](int) {
      if (weft::Worker* const sleeper = running.exchange(nullptr)) sleeper->wake();
    });
  }
  std::cout << worker.port() << '\n' << std::flush;
  while (running != nullptr) worker.wait();
  const weft::Statistics served = worker.statistics();
  std::cout << served.peers_closed << " closed, " << served.peers_failed << " failed, " << served.bytes_written
            << " bytes written by frames\n";
}

// What the entry's keys (0) or values (1) hold.
std::vector<char> block_for(const std::string& name, std::size_t half) {
  std::vector<char> block(block_size);
  for (std::size_t i = 0; i < block.size(); ++i) block[i] = static_cast<char>(name[i % name.size()] + half);
  return block;
}

// Returns whether the server has agreed.
bool run_client(const std::string& address, const std::string& verb, const std::string& name) {
  weft::Worker worker;
  const weft::Peer server = worker.connect(address, {.retry_for = 10s});
  Places places;
  std::array call{server.send_active(verb == "load" ? ask_to_read : ask_to_write, {}, name),
                  worker.receive(answer, places, {.from = server})};
  worker.all_of(call).get();
  if (call[1].get().size == 0) return false;

  const std::array expected{block_for(name, 0), block_for(name, 1)};
  if (verb == "stall") {
    server.put(places[0].key, places[0].offset, expected[0]).get();
    std::cout << "stalling\n" << std::flush;
    pause();
  } else if (verb == "store") {
    const std::array<weft::PutBlock, 2> blocks{
        {{places[0].key, places[0].offset, expected[0]}, {places[1].key, places[1].offset, expected[1]}}};
    server.put(blocks, weft::Notification{finished, name}).get();
  } else {
    std::array got{std::vector<char>(block_size), std::vector<char>(block_size)};
    const std::array<weft::GetBlock, 2> blocks{
        {{places[0].key, places[0].offset, got[0]}, {places[1].key, places[1].offset, got[1]}}};
    server.get(blocks, weft::Notification{finished, name}).get();
    if (got != expected) throw std::runtime_error("the entry is damaged");
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() == 2 && words[1] == "serve") {
    serve(words[0]);
  } else if (words.size() == 3 && (words[1] == "store" || words[1] == "load" || words[1] == "stall") &&
             !words[2].empty()) {
    std::cout << (run_client(words[0], words[1], words[2]) ? "ok\n" : "refused\n");
  } else {
    std::cerr << "usage: kv_cache HOST:PORT serve | store NAME | load NAME | stall NAME\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "kv_cache: " << error.what() << '\n';
  return 1;
}
