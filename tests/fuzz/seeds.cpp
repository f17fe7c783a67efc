// A file of seeds has one on each line, as hexadecimal bytes and 'quoted text'. A line that starts with # is a comment.
#include <boost/algorithm/string.hpp>
#include <fstream>

#include "fuzz/targets.hpp"
#include "support/hex.hpp"

namespace weft::fuzz {

std::vector<Buffer> seeds_of(const Target& target) {
  std::ifstream file(fmt::format("{}/{}.txt", SEED_DIRECTORY, target.name));
  std::vector<Buffer> seeds;
  for (std::string line; std::getline(file, line);) {
    if (line.empty() || line.starts_with('#')) continue;
    std::vector<std::string> parts;
    boost::split(parts, line, boost::is_any_of("'"));
    Writer seed;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const std::string bytes = i % 2 == 1 ? parts[i] : test::hex(parts[i]);
      seed.raw(std::as_bytes(std::span(bytes)));
    }
    seeds.push_back(seed.take());
  }
  return seeds;
}

}  // namespace weft::fuzz
