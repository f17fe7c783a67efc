#include "connect/acceptor.hpp"

#include <algorithm>
#include <map>

#include "connect/connector.hpp"

namespace weft {
namespace {

// A stranger gets peer_timeout to prove itself, but within these bounds.
constexpr Duration least_patience = 2s;
constexpr Duration most_patience = 10s;

// Both keys are made beforehand, since OpenSSL asks for one in the middle of a call that holds off fork().
std::unique_ptr<Tls> accepting_tls(const Connector& connector, bool by_port) {
  const Contact& own = connector.engine().contact();
  std::map<std::string, Tls::Key, std::less<>> keys{{tls_identity(own.worker), connector.key_for(own.token)}};
  if (by_port) keys.emplace(tls_identity(0), connector.key_for({}));
  return std::make_unique<Tls>([keys = std::move(keys)](std::string_view identity) {
    const auto found = keys.find(identity);
    return found == keys.end() ? std::nullopt : std::optional(found->second);
  });
}

}  // namespace

Acceptor::Acceptor(Connector& connector, Fd socket, Path path, bool by_port)
    : connector_(connector),
      origin_(path == Path::local ? "this host" : SocketAddress::remote_end(socket.get()).str()),
      handshake_(connector.engine().reactor, std::move(socket), path, accepting_tls(connector, by_port),
                 connector.hello(), [this] { advance(); }),
      deadline_(connector.engine().reactor,
                [this] { connector_.refuse(*this, "it did not finish the handshake in time"); }) {
  deadline_.set(after(std::clamp(connector.engine().settings.duration("peer_timeout"), least_patience, most_patience)));
}

Acceptor::~Acceptor() { drop_channel(); }

void Acceptor::advance() {
  const auto keep = shared_from_this();
  try {
    const bool was_proved = proved();
    std::optional<Handshake::Message> message = handshake_.next();
    if (proved() && !was_proved) {
      deadline_.set(after(std::max(connector_.engine().settings.duration("peer_timeout"), most_patience)));
    }
    if (!message) return;
    if (message->type == Handshake::Type::propose) return consider(std::move(*message));
    if (message->type == Handshake::Type::withdraw) return drop_channel();
    if (message->type != Handshake::Type::confirm || !channel_) fail(Errc::peer_failed, "it spoke out of turn");

    Reader reader(message->body);
    std::string history = fmt::format("it dialled from {}, and reports:", origin_);
    while (!reader.rest().empty()) history += "\n" + reader.text();
    Session& session = connector_.session_for(handshake_);
    connector_.open(session, handshake_, *link_, std::move(channel_), std::move(history));
    connector_.dismiss(*this);
  } catch (const Error& error) {
    // A proved dialler hangs up on the sockets that it turned out not to need.
    if (proved() && error.code() == Errc::unreachable) return connector_.dismiss(*this);
    connector_.refuse(*this, cause(error));
  }
}

void Acceptor::consider(Handshake::Message proposal) {
  drop_channel();
  const std::uint64_t worker = handshake_.theirs()->worker;
  if (!connector_.may_answer(worker)) {
    connector_.doubt_connection(worker);
    return handshake_.send(Handshake::Type::busy);
  }
  Reader reader(proposal.body);
  const std::string name = reader.text();
  const ConstSpan offered = reader.blob();
  Offer ours;
  try {
    const auto found = std::ranges::find(connector_.links(), name, &LinkType::name);
    if (found == connector_.links().end()) fail(Errc::unsupported, "not among its links (WEFT_LINKS)");
    const LinkType& link = **found;
    if ((link.path != Path::any && link.path != handshake_.path()) ||
        (connector_.hello().encrypt && !link.confidential)) {
      fail(Errc::unsupported, "it cannot be used after such a handshake");
    }
    connector_.check_budget(link, *handshake_.theirs());
    std::unique_ptr<Channel> channel = connector_.engine().link(link).open(handshake_.info(false));
    Offer theirs{{offered.begin(), offered.end()}, std::move(proposal.fds)};
    channel->preview(theirs);
    ours = channel->offer();
    channel->accept(std::move(theirs));
    channel_ = std::move(channel);
    link_ = &link;
  } catch (const Error& error) {
    return handshake_.send(Handshake::Type::decline, Writer().text(cause(error)).take());
  }
  connector_.set_answered(worker, true);
  handshake_.send(Handshake::Type::answer, Writer().blob(ours.bytes).take(), ours.fds);
}

void Acceptor::drop_channel() {
  if (std::exchange(link_, nullptr) != nullptr) connector_.set_answered(handshake_.theirs()->worker, false);
  channel_.reset();
}

}  // namespace weft
