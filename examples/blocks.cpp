// Moves 10,000 blocks of 32 KiB into scattered places in another process's cache, with one notification.
//
// blocks          prints its address, and takes the blocks of one mover
// blocks ADDRESS  moves them there
#include <algorithm>
#include <cstring>
#include <iostream>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>
#include <weft/weft.hpp>

namespace {

constexpr std::size_t block_count = 10'000;
constexpr std::size_t block_size = 32 << 10;
constexpr weft::Tag request{1};
constexpr weft::Tag grant{2};
constexpr weft::Tag moved{3};

// Stands in for real contents: the block's number, then a byte that depends on it.
void write_block(std::byte* block, std::size_t number) {
  std::memset(block, static_cast<int>(1 + (number % 255)), block_size);
  std::memcpy(block, &number, sizeof number);
}

void take_blocks(weft::Worker& worker) {
  const weft::Region cache = worker.allocate(block_count * block_size);
  std::vector<std::uint32_t> places(block_count);  // of each block, as a cache's free list would give them
  std::iota(places.begin(), places.end(), 0);
  std::ranges::shuffle(places, std::mt19937(std::random_device()()));
  std::cout << worker.address().str() << '\n' << std::flush;

  const weft::Peer mover = worker.receive(request, {}).get().peer;
  const weft::RemoteKey key = cache.key();
  mover.send(grant, std::span(&key, 1)).get();
  mover.send(grant, places).get();
  worker.receive(moved, {}, {.from = mover}).get();

  std::vector<std::byte> expected(block_size);
  for (std::size_t i = 0; i < block_count; ++i) {
    write_block(expected.data(), i);
    if (std::memcmp(&cache.bytes()[places[i] * block_size], expected.data(), block_size) != 0) {
      throw std::runtime_error("block " + std::to_string(i) + " is wrong");
    }
  }
  std::cout << block_count << " blocks arrived intact over " << mover.link() << '\n';
}

void move_blocks(weft::Worker& worker, weft::Peer taker) {
  const weft::Region blocks = worker.allocate(block_count * block_size);
  for (std::size_t i = 0; i < block_count; ++i) write_block(&blocks.bytes()[i * block_size], i);

  weft::RemoteKey key{};
  std::vector<std::uint32_t> places(block_count);
  taker.send(request, {}).get();
  worker.receive(grant, std::span(&key, 1), {.from = taker}).get();
  worker.receive(grant, places, {.from = taker}).get();

  std::vector<weft::Segment> segments(block_count);
  for (std::size_t i = 0; i < block_count; ++i) {
    segments[i] = {.local_offset = i * block_size, .remote_offset = places[i] * block_size, .size = block_size};
  }
  taker.put(key, blocks, segments, {.notify = moved}).get();
}

}  // namespace

int main(int argc, char** argv) try {
  weft::Worker worker;
  argc > 1 ? move_blocks(worker, worker.connect(argv[1])) : take_blocks(worker);
} catch (const std::exception& error) {
  std::cerr << "blocks: " << error.what() << '\n';
  return 1;
}
