// FUZZ_TARGET=NAME fuzz CORPUS [libFuzzer's options]. The target's seeds are added to that directory.
// Without FUZZ_TARGET it lists the targets.
#include <filesystem>
#include <fstream>

#include "fuzz/targets.hpp"

namespace {

const weft::fuzz::Target* chosen = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  using namespace weft::fuzz;
  const char* const name = std::getenv("FUZZ_TARGET");
  if (name == nullptr) {
    for (const Target& target : targets) fmt::print("{}\n", target.name);
    std::exit(EXIT_SUCCESS);
  }
  chosen = std::ranges::find(targets, name, &Target::name);
  require(chosen != std::end(targets), "FUZZ_TARGET names a target");
  if (*argc < 2 || !std::filesystem::is_directory((*argv)[1])) return 0;
  int number = 0;
  for (const weft::Buffer& seed : seeds_of(*chosen)) {
    std::ofstream(fmt::format("{}/seed-{}", (*argv)[1], ++number)) << Input(seed).text();
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  chosen->run(std::as_bytes(std::span(data, size)));
  return 0;
}
