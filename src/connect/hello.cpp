// Implements Hello.
#include "connect/hello.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "connect/address.hpp"

namespace weft {
namespace {

std::string versions(const Hello& hello) {
  if (hello.oldest_version == hello.newest_version) return fmt::format("wire version {}", hello.newest_version);
  return fmt::format("wire versions {} to {}", hello.oldest_version, hello.newest_version);
}

}  // namespace

Buffer Hello::encode() const {
  Writer writer;
  writer.put(oldest_version).put(newest_version).put(worker).text(process).put<std::uint8_t>(encrypt ? 1 : 0);
  writer.text(fmt::to_string(fmt::join(links, ","))).put<std::uint8_t>(listens_everywhere ? 1 : 0).put(port);
  write_candidates(writer, candidates);
  if (features != 0) writer.put(features);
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
