// Implements proposal.hpp.
#include "connect/proposal.hpp"

namespace weft {
namespace {

namespace proposal_flag {
constexpr std::uint8_t last_resort = 1;
constexpr std::uint8_t bonded = 2;
constexpr std::uint8_t join = 4;
}  // namespace proposal_flag

}  // namespace

Tls::Key session_key(const Tls& first) { return first.export_key("EXPORTER-weft-session"); }

Tls::Key join_proof(const Tls::Key& session_key, const Tls& handshake, bool of_dialler) {
  const Tls::Key binding = handshake.export_key(of_dialler ? "EXPORTER-weft-join" : "EXPORTER-weft-joined");
  return Tls::derive_key(session_key, {reinterpret_cast<const char*>(binding.data()), binding.size()});
}

Buffer Proposal::encode() const {
  Writer writer;
  writer.text(link).blob(offer);
  const std::uint8_t flags = (last_resort ? proposal_flag::last_resort : 0) | (bonded ? proposal_flag::bonded : 0) |
                             (join ? proposal_flag::join : 0);
  if (flags != 0 || !ends.empty()) writer.put(flags).blob(ends);
  if (join) writer.put(join->rail).put(join->proof);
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
  const auto flags = reader.get<std::uint8_t>();
  proposal.last_resort = (flags & proposal_flag::last_resort) != 0;
  proposal.bonded = (flags & proposal_flag::bonded) != 0;
  proposal.ends = blob();
  if ((flags & proposal_flag::join) != 0) proposal.join = {reader.get<RailId>(), reader.get<Tls::Key>()};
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
