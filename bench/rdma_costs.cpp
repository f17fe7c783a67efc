// Streams messages between two workers on the adapter model, and prints what each costs both ends together: calls of
// ibv_reg_mr, bytes in sends, bytes by RDMA, and completions. bench/rdma-costs runs it.
//
//   bench_rdma_costs SIZE ROUNDS      bench_rdma_costs lookup
#include <fmt/core.h>

#include <thread>
#include <weft/weft.hpp>

#include "adapter/model.hpp"
#include "base/mapping.hpp"
#include "rdma/registration_cache.hpp"

namespace {

using namespace weft;
namespace model = test::model;

constexpr std::size_t window = 32;

// The buffers lie in regions, since valgrind has no userfaultfd.
void stream(std::size_t size, std::size_t rounds) {
  Worker near({.links = "rc"}), far({.links = "rc"});
  const Peer peer = near.connect(far.address());
  const Region from = near.allocate(size), to = far.allocate(size);
  const auto round = [&] {
    std::vector<Request> requests;
    requests.reserve(2 * window);
    for (std::size_t i = 0; i < window; ++i) {
      requests.push_back(far.receive(Tag{1}, to.bytes()));
      requests.push_back(peer.send(Tag{1}, from.bytes()));
    }
    for (Request& request : requests) {
      // It rests, so that empty polls add little.
      while (!request.done()) {
        if (near.progress() + far.progress() == 0) std::this_thread::sleep_for(500us);
      }
      request.get();
    }
  };
  for (int i = 0; i < 8; ++i) round();
  model::reset_counters();
  for (std::size_t i = 0; i < rounds; ++i) round();
  const model::Counters done = model::counters();
  const auto each = [&](std::size_t count) {
    return static_cast<double>(count) / static_cast<double>(rounds * window);
  };
  fmt::print("{:.2f} {:.0f} {:.0f} {:.2f} {}\n", each(done.registrations), each(done.send_bytes), each(done.rdma_bytes),
             each(done.completions), window * rounds);
}

// The nanoseconds of a hit on a buffer outside any region, most of them in one system call.
void time_lookup() {
  const Settings settings;
  const auto port =
      std::make_shared<rdma::Port>(rdma::PortInfo{.device = "a"}, rdma::Config(settings), rdma::Service::connections);
  const Mapping buffer(std::size_t{1} << 20);
  const rdma::PinRequest request{port, settings.log(), {buffer.data(), buffer.size()}, IBV_ACCESS_LOCAL_WRITE};
  rdma::RegistrationCache& cache = rdma::RegistrationCache::of_process();
  cache.start_watching();
  constexpr int lookups = 1'000'000;
  const Time start = Clock::now();
  for (int i = 0; i < lookups; ++i) {
    if (!cache.find_or_pin(request, nullptr, SIZE_MAX)) fail(Errc::unsupported, "buffers cannot stay pinned here");
  }
  fmt::print("{}\n", (Clock::now() - start) / lookups / 1ns);
  cache.forget(*port);
}

}  // namespace

int main(int argc, char** argv) try {
  model::set_devices({{.name = "a", .gigabits = 400}});
  argc == 3 ? stream(std::stoul(argv[1]), std::stoul(argv[2])) : time_lookup();
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
