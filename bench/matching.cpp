// What a message costs when 10 wait to be matched, and when 100,000 do, always in the reverse of their order.
// A worker sends to itself, so that no link hides the matching. Exits 1 if a deep queue costs 3 times as much or more.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <stdexcept>
#include <vector>
#include <weft/weft.hpp>

#include "measure.hpp"

namespace {

using bench::median;

constexpr std::size_t shallow = 10;
constexpr std::size_t deep = 100'000;
constexpr double worst_ratio = 3;
constexpr int rounds = 9;
// A send that finds no room for unexpected messages would wait for ever for its receive.
constexpr std::chrono::seconds patience(5);

class Queue {
 public:
  Queue(std::size_t depth, bool unexpected, bool wildcards)
      : unexpected_(unexpected), wildcards_(wildcards), words_(depth), receives_(depth) {}

  double nanoseconds_per_message() {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t sent = 0; sent < deep; sent += words_.size()) fill_and_drain();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / deep;
  }

 private:
  void fill_and_drain() {
    const std::size_t depth = words_.size();
    ++serial_;
    if (unexpected_) {
      for (std::size_t i = 0; i < depth; ++i) send(i);
      worker_.arrival(tag(depth - 1), options(depth - 1)).get();
      for (std::size_t i = depth; i-- != 0;) receive(i);
    } else {
      for (std::size_t i = 0; i < depth; ++i) receive(i);
      for (std::size_t i = depth; i-- != 0;) send(i);
    }
    for (std::size_t i = 0; i < depth; ++i) {
      receives_[i].get();
      receives_[i] = {};
      if (words_[i] != serial_ + i) throw std::runtime_error("a message matched the wrong receive");
    }
  }

  static weft::Tag tag(std::size_t i) { return weft::Tag{i << 8}; }

  // With wildcards, receives take turns at no mask, and two masks of which one also names the peer.
  weft::ReceiveOptions options(std::size_t i) const {
    if (!wildcards_ || i % 3 == 0) return {};
    return i % 3 == 1 ? weft::ReceiveOptions{.ignore = 0xff} : weft::ReceiveOptions{.ignore = 0x0f, .from = self_};
  }

  // Messages are delivered in tens at any depth, so that none waits in the sender's queue, which has its own cost.
  void send(std::size_t i) {
    const std::uint64_t word = serial_ + i;
    weft::Request sending = self_.send(tag(i), std::span(&word, 1));
    if (!sending.done()) std::move(sending).timeout(patience).get();
    if (++sent_ % shallow != 0) return;
    while (worker_.progress() != 0) {
    }
  }

  void receive(std::size_t i) { receives_[i] = worker_.receive(tag(i), std::span(&words_[i], 1), options(i)); }

  const bool unexpected_;
  const bool wildcards_;
  weft::Worker worker_{{.settings = {{"interfaces", "lo"}}}};
  const weft::Peer self_ = worker_.connect(worker_.address());
  std::uint64_t serial_ = 0;
  std::uint64_t sent_ = 0;
  std::vector<std::uint64_t> words_;
  std::vector<weft::Request> receives_;
};

// Prints one row, and returns whether it meets the target.
bool compare_depths(bool unexpected, bool wildcards) {
  Queue few(shallow, unexpected, wildcards);
  Queue many(deep, unexpected, wildcards);
  std::vector<double> few_costs, many_costs;
  for (int round = 0; round < rounds; ++round) {
    few_costs.push_back(few.nanoseconds_per_message());
    many_costs.push_back(many.nanoseconds_per_message());
  }
  const double ratio = median(many_costs) / median(few_costs);
  std::printf("%-11s %-10s %9.1f %9.1f %7.2f%s\n", unexpected ? "unexpected" : "posted",
              wildcards ? "wildcards" : "exact", median(few_costs), median(many_costs), ratio,
              ratio < worst_ratio ? "" : "  MISSED");
  return ratio < worst_ratio;
}

}  // namespace

int main() {
  std::printf("%-22s %9zu %9zu %7s\n", "ns a message, at depth", shallow, deep, "ratio");
  bool met = true;
  for (const bool unexpected : {false, true}) {
    for (const bool wildcards : {false, true}) met &= compare_depths(unexpected, wildcards);
  }
  return met ? 0 : 1;
}
