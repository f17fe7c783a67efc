// Implements offer.hpp.
#include "link/rc/offer.hpp"

namespace weft::rc {

void PortOffer::write(Writer& out) const {
  rdma::pack_addresses(addresses, out);
  out.put(qp).put(window).put(reads).put(paths);
}

PortOffer PortOffer::read(Reader& in) {
  PortOffer port{rdma::unpack_addresses(in), in.get<QpAddress>(), in.get<std::uint32_t>(), in.get<std::uint8_t>(),
                 in.get<std::uint8_t>()};
  if (port.window == 0 || port.paths == 0) fail(Errc::invalid_argument, "the peer's offer has no window or no path");
  return port;
}

void OfferExtension::write(Writer& out) const { out.put(keeps_pinned_from).put(gigabits).put(choices).text(port); }

OfferExtension OfferExtension::read(Reader& in) {
  if (in.rest().empty()) return {};
  return {in.get<std::uint64_t>(), in.get<std::uint32_t>(), in.get<std::uint8_t>(), in.text()};
}

}  // namespace weft::rc
