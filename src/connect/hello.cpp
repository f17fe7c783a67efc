// Implements Hello.
#include "connect/hello.hpp"

#include <fmt/format.h>

#include "base/text.hpp"

namespace weft {
namespace {

constexpr Features features_of_bonds = feature_rails | feature_failover;
constexpr std::uint64_t least_replay_limit = 256 * 1024;

std::string versions(const Hello& hello) {
  if (hello.oldest_version == hello.newest_version) return fmt::format("wire version {}", hello.newest_version);
  return fmt::format("wire versions {} to {}", hello.oldest_version, hello.newest_version);
}

// Nothing if the fields are missing or impossible. The session then does without, as with a peer of the first release.
std::optional<Multipath> read_multipath(Reader& reader, std::size_t candidates) {
  if (reader.rest().size() < sizeof(Token) + sizeof(std::uint64_t) + 1 + candidates) return std::nullopt;
  Multipath multipath{reader.get<Token>(), reader.get<std::uint64_t>(), reader.get<std::uint8_t>(), {}};
  while (multipath.interfaces.size() < candidates) multipath.interfaces.push_back(reader.get<std::uint8_t>());
  if (multipath.rails == 0 || multipath.replay_limit < least_replay_limit) return std::nullopt;
  return multipath;
}

}  // namespace

Buffer Hello::encode() const {
  Writer writer;
  writer.put(oldest_version).put(newest_version).put(worker).text(process).put<std::uint8_t>(encrypt ? 1 : 0);
  writer.text(fmt::to_string(fmt::join(links, ","))).put<std::uint8_t>(listens_everywhere ? 1 : 0).put(port);
  write_candidates(writer, candidates);
  if (features != 0) writer.put(features);
  if ((features & features_of_bonds) != 0) {
    writer.put(multipath.token).put(multipath.replay_limit).put(multipath.rails);
    writer.raw(std::as_bytes(std::span(multipath.interfaces)));
  }
  return writer.take();
}

Hello Hello::decode(ConstSpan bytes, const Hello& ours) {
  Reader reader(bytes);
  Hello hello;
  hello.oldest_version = reader.get<std::uint16_t>();
  hello.newest_version = reader.get<std::uint16_t>();
  if (hello.oldest_version > ours.newest_version || hello.newest_version < ours.oldest_version) {
    fail(Errc::unreachable, "it speaks {}, and this end {}; upgrade the older Weft", versions(hello), versions(ours));
  }
  hello.worker = reader.get<std::uint64_t>();
  hello.process = reader.text();
  hello.encrypt = reader.get<std::uint8_t>() != 0;
  hello.links = split(reader.text(), ",");
  hello.listens_everywhere = reader.get<std::uint8_t>() != 0;
  hello.port = reader.get<std::uint16_t>();
  hello.candidates = read_candidates(reader, hello.port);
  if (reader.rest().size() >= sizeof(Features)) hello.features = reader.get<Features>();
  if ((hello.features & features_of_bonds) != 0) {
    const std::optional<Multipath> multipath = read_multipath(reader, hello.candidates.size());
    if (!multipath) hello.features &= ~features_of_bonds;
    hello.multipath = multipath.value_or(Multipath());
  }
  if (hello.worker == 0) fail(Errc::peer_failed, "its greeting names no worker");
  if (hello.encrypt != ours.encrypt) {
    fail(Errc::access_denied, "{} requires encryption and {} does not; set WEFT_ENCRYPT alike on both",
         ours.encrypt ? "this end" : "it", ours.encrypt ? "it" : "this end");
  }
  return hello;
}

std::string Hello::name() const { return fmt::format("worker {:016x} ({})", worker, process); }

std::vector<std::string> Hello::places_on_its_host() const {
  std::vector<std::string> places;
  places.reserve(candidates.size() + 1);
  for (const SocketAddress& candidate : candidates) places.push_back(candidate.str());
  if (listens_everywhere) places.push_back(fmt::format("127.0.0.1:{}", port));
  return places;
}

}  // namespace weft
