// Implements Acceptor.
#include "connect/acceptor.hpp"

#include <algorithm>

#include "connect/connector.hpp"

namespace weft {
namespace {

// A worker that has proved itself gets `peer_timeout` to choose a link, but at least this long.
constexpr Duration least_time_to_choose = 10s;

}  // namespace

Acceptor::Acceptor(Connector& connector, ProvedDialler dialler)
    : connector_(connector),
      origin_(std::move(dialler.origin)),
      handshake_(std::move(dialler.handshake)),
      deadline_(connector.reactor(), [this] { connector_.refuse(*this, "it did not finish the handshake in time"); }) {
  handshake_->set_hello(connector.hello());
  handshake_->watch(connector.reactor(), [this] { advance(); });
  deadline_.set(after(std::max(connector.settings().duration("peer_timeout"), least_time_to_choose)));
}

Acceptor::~Acceptor() { drop_channel(); }

void Acceptor::advance() {
  const auto keep = shared_from_this();
  try {
    std::optional<Handshake::Message> message = handshake_->next();
    if (!message) return;
    if (message->type == Handshake::Type::propose) return consider(std::move(*message));
    if (message->type == Handshake::Type::withdraw) return drop_channel();
    if (message->type != Handshake::Type::confirm || !channel_) fail(Errc::peer_failed, "it spoke out of turn");

    Reader reader(message->body);
    std::string history = fmt::format("it dialled from {}, and reports:", origin_);
    while (!reader.rest().empty()) history += "\n" + reader.text();
    Session& session = connector_.session_for(*handshake_);
    connector_.open(session, *handshake_, *link_, std::move(channel_), std::move(history));
    connector_.dismiss(*this);
  } catch (const Error& error) {
    // A dialler hangs up on the sockets that it turned out not to need.
    if (handshake_->theirs() && error.code() == Errc::unreachable) return connector_.dismiss(*this);
    connector_.refuse(*this, cause(error));
  }
}

void Acceptor::consider(Handshake::Message proposal) {
  drop_channel();
  const std::uint64_t worker = handshake_->theirs()->worker;
  if (!connector_.may_answer(worker)) {
    connector_.ping_if_connected(worker);
    return handshake_->send(Handshake::Type::busy);
  }
  Reader reader(proposal.body);
  const std::string name = reader.text();
  const ConstSpan offered = reader.blob();
  Offer ours;
  try {
    const auto found = std::ranges::find(connector_.allowed_links(), name, &LinkType::name);
    if (found == connector_.allowed_links().end()) fail(Errc::unsupported, "not among its links (WEFT_LINKS)");
    const LinkType& link = **found;
    if ((link.path != Path::any && link.path != handshake_->path()) ||
        (connector_.hello().encrypt && !link.confidential)) {
      fail(Errc::unsupported, "it cannot be used after such a handshake");
    }
    connector_.check_budget(link, *handshake_->theirs());
    std::unique_ptr<Channel> channel = connector_.link(link).open(handshake_->info(false));
    Offer theirs{{offered.begin(), offered.end()}, std::move(proposal.fds)};
    channel->preview(theirs);
    ours = channel->offer();
    channel->accept(std::move(theirs));
    channel_ = std::move(channel);
    link_ = &link;
  } catch (const Error& error) {
    return handshake_->send(Handshake::Type::decline, Writer().text(cause(error)).take());
  }
  connector_.set_answered(worker, true);
  handshake_->send(Handshake::Type::answer, Writer().blob(ours.bytes).take(), ours.fds);
}

void Acceptor::drop_channel() {
  if (std::exchange(link_, nullptr) != nullptr) connector_.set_answered(handshake_->theirs()->worker, false);
  channel_.reset();
}

}  // namespace weft
