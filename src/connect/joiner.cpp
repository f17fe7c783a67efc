// Implements Joiner.
#include "connect/joiner.hpp"

#include "connect/proposal.hpp"

namespace weft {

Joiner::Joiner(const Request& request, const AddressPair& addresses, Reactor& reactor, Reactor::Handler on_ready)
    : request_(request),
      handshake_(dial_tcp(addresses.remote, addresses.binds ? addresses.local : SocketAddress()), Path::network,
                 std::make_unique<Tls>(joining_identity(request.worker), request.listener_key)) {
  handshake_.set_hello(request.ours);
  handshake_.watch(reactor, std::move(on_ready));
}

std::optional<NewRail> Joiner::advance() {
  if (std::optional<Handshake::Message> reply = handshake_.next()) on_reply(std::move(*reply));
  if (handshake_.theirs() && !channel_) propose();
  if (!answered_ || !channel_->probe()) return std::nullopt;
  const HandshakeInfo info = handshake_.info(true);
  handshake_.send(Handshake::Type::confirm);
  return NewRail{
      request_.rail, &request_.type, {true, info.local, info.remote}, std::move(channel_), handshake_.release()};
}

void Joiner::propose() {
  HandshakeInfo info = handshake_.info(true);
  info.port = request_.port;
  channel_ = request_.link.open(info);
  const Proposal proposal{.link = std::string(request_.type.name),
                          .offer = channel_->offer().bytes,
                          .join = Join{request_.rail, join_proof(request_.session_key, *info.tls, true)}};
  handshake_.send(Handshake::Type::propose, proposal.encode());
}

void Joiner::on_reply(Handshake::Message reply) {
  if (reply.type == Handshake::Type::decline && channel_) {
    const Decline decline = Decline::decode(reply.body);
    fail(decline.kind == Decline::Kind::no_session ? Errc::peer_closed : Errc::unreachable, "the peer declined: {}",
         decline.reason);
  }
  if (reply.type != Handshake::Type::answer || !channel_ || answered_) fail(Errc::peer_failed, "it spoke out of turn");
  Reader reader(reply.body);
  const ConstSpan offered = reader.blob();
  if (reader.get<Tls::Key>() != join_proof(request_.session_key, *handshake_.info(true).tls, false)) {
    fail(Errc::access_denied, "it could not prove that it has this session");
  }
  channel_->accept({{offered.begin(), offered.end()}, {}});
  answered_ = true;
}

}  // namespace weft
