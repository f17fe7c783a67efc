// One end of a conversation between two versions of Weft. Both ends do the same to each other, and check every byte.
// It is compiled against each release's headers, so it may use only what the oldest has.
//
// peer          prints its address, and talks to whoever dials
// peer ADDRESS  dials
#include <algorithm>
#include <array>
#include <cstring>
#include <iostream>
#include <weft/weft.hpp>

#include "check.hpp"

namespace {

using compat::Buffer;
using compat::expect;
using compat::pattern;
using weft::Until;

constexpr weft::Tag greeting{1};
constexpr weft::Tag meeting{2};
constexpr weft::Tag key_follows{3};
constexpr weft::Tag landed{4};
constexpr weft::Tag unsent{5};
constexpr weft::Tag message{0x8070'6050'4030'2010};
constexpr weft::HandlerId handler{0x1234};
constexpr std::uint64_t immediate = 0xf1e2'd3c4'b5a6'9788;

constexpr std::size_t first_credit = 128 << 10;
constexpr std::size_t largest_shown_payload = 64 << 10;
using Sizes = std::vector<std::size_t>;

// The layout of a region: words for atomics, and then room for each kind of put.
struct Words {
  std::uint64_t wide;
  double real;
  std::int32_t narrow;
  std::uint32_t bits;
};
constexpr std::array<weft::Segment, 3> plain_puts = {{{64, 64, 8}, {101, 101, 5000}, {8192, 8192, 700'001}}};
constexpr std::size_t scattered_start = 800'000;
constexpr std::size_t scattered_count = 1000;  // more than one frame lists
constexpr std::size_t region_size = 1 << 20;
constexpr Words final_words = {.wide = 0x0102'0304'0506'0708, .real = 2.5, .narrow = -7, .bits = 0x0f3c};

std::vector<weft::Segment> scattered_blocks() {
  std::vector<weft::Segment> blocks(scattered_count);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    blocks[i] = {.local_offset = i * 100, .remote_offset = scattered_start + ((blocks.size() - i) * 200), .size = 100};
  }
  return blocks;
}

// What a region holds once the end with this seed has worked on it.
Buffer final_region(std::uint64_t seed) {
  const Buffer source = pattern(seed, region_size);
  Buffer region(region_size);
  std::vector<weft::Segment> puts = scattered_blocks();
  puts.insert(puts.end(), plain_puts.begin(), plain_puts.end());
  for (const weft::Segment& put : puts) std::memcpy(&region[put.remote_offset], &source[put.local_offset], put.size);
  std::memcpy(region.data(), &final_words, sizeof final_words);
  return region;
}

constexpr std::uint64_t seed_of(bool dialler) { return dialler ? 1 << 20 : 2 << 20; }

class Conversation {
 public:
  Conversation(weft::Worker& worker, weft::Peer peer, bool dialled)
      : worker_(worker), peer_(peer), dialled_(dialled), mine_(seed_of(dialled)), theirs_(seed_of(!dialled)) {}

  void tagged_messages() {
    // These fit the first credit together. Those above 8 KiB are streams.
    const Sizes eager = {0, 1, 8, 1000, 8192, 8193, 50'000};
    const Sizes rendezvous = {(256 << 10) + 1, (2 << 20) + 5};
    expect(exchange(eager, Until::buffer_free, true).eager == eager.size(), "eager sends");
    expect(exchange(rendezvous, Until::buffer_free, true).rendezvous == rendezvous.size(), "rendezvous sends");
    for (const Until until : {Until::buffer_free, Until::delivered, Until::matched}) {
      for (const bool posted : {true, false}) exchange({0, 8, 8193, 200'000, 300'000}, until, posted);
    }
  }

  void credit() {
    // A tagged message without credit still arrives, as a rendezvous. So this counts those that had some.
    const Sizes batch(16, 2048);
    std::size_t eager = 0;
    for (int i = 0; i < 32; ++i) eager += exchange(batch, Until::buffer_free, true).eager;
    expect(eager * batch[0] > 2 * first_credit, "credit for tagged messages to come back");
    exchange(Sizes(2000, 1500), Until::buffer_free, false);
    active_messages(Sizes(2000, 1500));
  }

  // Headers of several sizes go with these payloads.
  void active_messages(const Sizes& sizes) {
    const auto header = [](std::uint64_t seed, std::size_t i) { return pattern(seed + i, i == 1 ? 8192 : i % 5 * 11); };
    std::vector<Buffer> in, out;
    std::vector<weft::Request> requests;
    in.reserve(sizes.size());
    worker_.on_message(handler, [&](const weft::Message& arrived) {
      const std::size_t i = in.size();
      expect(i < sizes.size() && arrived.size() == sizes[i], "the next active message");
      expect(arrived.peer() == peer_ && arrived.data() == immediate + i, "an active message's sender and data");
      expect(std::ranges::equal(arrived.header(), header(theirs_, i)), "an active message's header");
      if (arrived.size() > largest_shown_payload) {
        requests.push_back(arrived.claim().receive(in.emplace_back(arrived.size())));
      } else {
        in.emplace_back(arrived.payload().begin(), arrived.payload().end());
      }
    });
    meet();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Buffer& payload = out.emplace_back(pattern(mine_ + i, sizes[i]));
      const Buffer front = header(mine_, i);
      requests.push_back(peer_.send_active(handler, front, payload, {.data = immediate + i}));
    }
    while (in.size() < sizes.size()) {
      expect(!peer_.error(), "the peer to stay");
      worker_.wait();
    }
    for (weft::Request& request : requests) request.get();
    for (std::size_t i = 0; i < sizes.size(); ++i) expect(in[i] == pattern(theirs_ + i, sizes[i]), "an active payload");
    worker_.on_message(handler, [](const weft::Message&) { expect(false, "no further active message"); });
    meet();
  }

  void exposed_memory() {
    Buffer memory(region_size);
    remote_memory(worker_.expose(memory));
  }

  void allocated_memory() {
    const std::uint64_t before = peer_.counters().direct_accesses;
    remote_memory(worker_.allocate(region_size));
    if (peer_.link() == "shm") expect(peer_.counters().direct_accesses > before, "the peer's region to be mapped");
  }

  void part() {
    peer_.flush().get();
    meet();
    if (dialled_) {
      peer_.close().get();
    } else {
      expect(worker_.receive(unsent, {}, {.from = peer_}).wait().error == weft::Errc::peer_closed, "a clean close");
    }
  }

 private:
  struct Sent {
    std::uint64_t eager, rendezvous;
  };

  // Returns once the other end has come as far.
  void meet() {
    weft::Request arrival = worker_.receive(meeting, {}, {.from = peer_});
    peer_.send(meeting, {}).get();
    arrival.get();
  }

  // Tagged messages of these sizes, whose receives are posted before they are sent, or else after they have arrived.
  Sent exchange(const Sizes& sizes, Until until, bool posted) {
    std::vector<Buffer> in, out;
    std::vector<weft::Request> receives, sends;
    const auto post = [&] {
      for (const std::size_t size : sizes) {
        receives.push_back(worker_.receive(message, in.emplace_back(size), {.from = peer_}));
      }
    };
    const auto data = [](std::size_t i) { return i % 2 == 0 ? std::nullopt : std::optional(immediate + i); };

    if (posted) post();
    meet();
    const weft::Counters before = peer_.counters();
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const Buffer& payload = out.emplace_back(pattern(mine_ + i, sizes[i]));
      sends.push_back(peer_.send(message, payload, {.until = until, .data = data(i)}));
    }
    if (!posted) {
      // This mark arrives behind them all. Without credit, its own send waits for its receive.
      sends.push_back(peer_.send(landed, {}));
      worker_.receive(landed, {}, {.from = peer_}).get();
      post();
    }
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const weft::Outcome got = receives[i].get();
      const std::string which = " of a message of " + std::to_string(sizes[i]) + " bytes";
      expect(got.size == sizes[i] && got.tag == message && got.data == data(i), "the size, tag and data" + which);
      expect(in[i] == pattern(theirs_ + i, sizes[i]), "the payload" + which);
    }
    for (weft::Request& send : sends) send.get();
    const weft::Counters after = peer_.counters();
    return {after.eager_sends - before.eager_sends, after.rendezvous_sends - before.rendezvous_sends};
  }

  void remote_memory(weft::Region given) {
    std::optional<weft::Region> region(std::move(given));
    const weft::RemoteKey own_key = region->key();
    weft::RemoteKey key{};
    peer_.send(key_follows, std::span(&own_key, 1)).get();
    worker_.receive(key_follows, std::span(&key, 1), {.from = peer_}).get();
    expect(key.size() == region_size, "the region's size in its key");

    atomics(key);
    puts(key);
    const weft::Outcome notice = worker_.receive(landed, {}, {.from = peer_}).get();
    expect(notice.data == immediate, "the data of a put's notice");
    expect(std::ranges::equal(region->bytes(), final_region(theirs_)), "what the peer wrote");
    gets(key);

    std::array<std::byte, 8> word;
    expect(peer_.get(key, region_size - 1, word).wait().error == weft::Errc::out_of_range, "a get to be out of range");
    meet();
    region.reset();
    meet();
    expect(peer_.get(key, 0, word).wait().error == weft::Errc::access_denied, "a closed region to refuse");
  }

  template <class T>
  void atomic(const weft::RemoteKey& key, std::size_t offset, weft::AtomicOp op, T operand, T former) {
    T before{1};
    peer_.atomic<T>(op, key, offset, operand, &before).get();
    expect(before == former, "the former value from atomic " + std::to_string(static_cast<int>(op)));
  }

  void atomics(const weft::RemoteKey& key) {
    using Op = weft::AtomicOp;
    constexpr std::size_t wide = offsetof(Words, wide);
    atomic<std::uint64_t>(key, wide, Op::add, 5, 0);
    peer_.atomic<std::uint64_t>(Op::add, key, wide, 2).detach();
    atomic<std::uint64_t>(key, wide, Op::exchange, immediate, 7);
    for (const std::uint64_t guess : {immediate + 1, immediate}) {
      std::uint64_t before = 0;
      peer_.compare_exchange(key, wide, guess, final_words.wide, &before).get();
      expect(before == immediate, "the former value from compare_exchange");
    }
    atomic<std::uint64_t>(key, wide, Op::load, 0, final_words.wide);
    atomic<double>(key, offsetof(Words, real), Op::add, 1.25, 0);
    atomic<double>(key, offsetof(Words, real), Op::add, 1.25, 1.25);
    atomic<std::int32_t>(key, offsetof(Words, narrow), Op::min, -9, 0);
    atomic<std::int32_t>(key, offsetof(Words, narrow), Op::max, -7, -9);
    atomic<std::uint32_t>(key, offsetof(Words, bits), Op::exchange, 0x0ff0, 0);
    atomic<std::uint32_t>(key, offsetof(Words, bits), Op::bit_or, 0xff00, 0x0ff0);
    atomic<std::uint32_t>(key, offsetof(Words, bits), Op::bit_and, 0x0fff, 0xfff0);
    atomic<std::uint32_t>(key, offsetof(Words, bits), Op::bit_xor, 0x00cc, 0x0ff0);
  }

  // Only the flush waits for the plain puts.
  void puts(const weft::RemoteKey& key) {
    const Buffer source = pattern(mine_, region_size);
    for (const weft::Segment& put : plain_puts) {
      peer_.put(key, put.remote_offset, {&source[put.local_offset], put.size}, {.until = Until::buffer_free}).detach();
    }
    peer_.flush().get();
    const weft::Region local = worker_.expose_read_only(source);
    peer_.put(key, local, scattered_blocks(), {.notify = landed, .data = immediate}).get();
  }

  void gets(const weft::RemoteKey& key) {
    const Buffer expected = final_region(mine_);
    for (const std::size_t size : {sizeof(Words), std::size_t{6000}, region_size}) {
      Buffer got(size);
      peer_.get(key, 0, got).get();
      expect(std::ranges::equal(got, std::span(expected).first(size)), "a get of " + std::to_string(size) + " bytes");
    }
    const std::vector<weft::Segment> blocks = scattered_blocks();
    const weft::Region local = worker_.allocate(blocks.size() * blocks[0].size);
    peer_.get(key, local, blocks).get();
    const Buffer source = pattern(mine_, region_size);
    expect(std::ranges::equal(local.bytes(), std::span(source).first(local.bytes().size())), "a scattered get");
  }

  weft::Worker& worker_;
  weft::Peer peer_;
  bool dialled_;
  std::uint64_t mine_, theirs_;  // the seeds of what each end sends
};

}  // namespace

int main(int argc, char** argv) try {
  const bool dialling = argc > 1;
  weft::Worker worker({.settings = {{"eager_limit", "256K"}}});
  weft::Peer peer;
  if (dialling) {
    peer = worker.connect(argv[1]);
    peer.send(greeting, {}, {.until = Until::delivered}).get();
  } else {
    std::cout << worker.address().str() << '\n' << std::flush;
    peer = worker.receive(greeting, {}).get().peer;
  }
  const std::string link(peer.link());

  Conversation conversation(worker, peer, dialling);
  conversation.tagged_messages();
  conversation.active_messages({0, 100, 8, 8193, largest_shown_payload, largest_shown_payload + 1, 1 << 20});
  conversation.credit();
  conversation.exposed_memory();
  conversation.allocated_memory();
  conversation.part();
  std::cout << "verified over " << link << '\n';
} catch (const std::exception& error) {
  std::cerr << "peer: " << error.what() << '\n';
  return 1;
}
