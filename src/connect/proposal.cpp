// Implements proposal.hpp.
#include "connect/proposal.hpp"

namespace weft {

Buffer Proposal::encode() const {
  Writer writer;
  writer.text(link).blob(offer);
  if (last_resort || !ends.empty()) writer.put<std::uint8_t>(last_resort ? 1 : 0).blob(ends);
  return writer.take();
}

Proposal Proposal::decode(ConstSpan bytes) {
  Reader reader(bytes);
  const auto blob = [&reader] {
    const ConstSpan content = reader.blob();
    return Buffer(content.begin(), content.end());
  };
  Proposal proposal;
  proposal.link = reader.text();
  proposal.offer = blob();
  if (reader.rest().empty()) return proposal;
  proposal.last_resort = (reader.get<std::uint8_t>() & 1) != 0;
  proposal.ends = blob();
  return proposal;
}

Buffer socket_ends(const SocketAddress& dialler, const SocketAddress& listener) {
  if (dialler.family() == AF_UNSPEC || dialler.loopback()) return {};
  return Writer().raw(dialler.ip()).put(dialler.port()).raw(listener.ip()).put(listener.port()).take();
}

Buffer Decline::encode() const {
  constexpr std::size_t longest_reason = 1024;
  Writer writer;
  writer.text(std::string_view(reason).substr(0, longest_reason));
  if (kind != Kind::unusable) writer.put(kind);
  return writer.take();
}

Decline Decline::decode(ConstSpan bytes) {
  Reader reader(bytes);
  Decline decline{.reason = reader.text()};
  if (!reader.rest().empty()) decline.kind = reader.get<Kind>();
  return decline;
}

}  // namespace weft
