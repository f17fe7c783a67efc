// Implements Endpoint.
#include "core/endpoint.hpp"

#include "protocol/session/receives.hpp"
#include "protocol/session/session.hpp"

namespace weft::core {

Endpoint::Endpoint(Worker* worker, Operations& operations, std::shared_ptr<Registry> registry,
                   std::shared_ptr<Matcher> matcher)
    : worker_(worker), operations_(operations) {
  if (!matcher) matcher = std::make_shared<Matcher>(operations);
  matcher_ = matcher.get();
  mailbox_ = std::make_shared<Mailbox>(operations, std::move(matcher), std::move(registry));
  matcher_->add_user();
}

void Endpoint::select(Operation& receive, const Selector& selector) const {
  receive.space = selector.space;
  receive.tag = selector.tag;
  receive.match.ignore = selector.ignore;
  receive.match.matcher = matcher_;
}

void Endpoint::watch_for_next(Operation& watch, Space space) {
  select(watch, {.space = space, .ignore = ~std::uint64_t{0}});
  mailbox_->closed() ? matcher_->cancel(watch, Errc::cancelled) : matcher_->post(watch);
}

void Endpoint::post(Operation& receive, const Selector& selector, Conversation* from) {
  select(receive, selector);
  if (from != nullptr) receive.peer = from->ref();
  if (!take_unexpected(operations_, receive)) return;
  if (from != nullptr && from->ended()) {
    from->log_failure();
    return matcher_->cancel(receive, from->error());
  }
  if (mailbox_->closed()) return matcher_->cancel(receive, Errc::cancelled);
  matcher_->post(receive);
  if (from != nullptr) from->session().paths().connect();
}

Arrival* Endpoint::probe(const Selector& selector, const Conversation* from, bool claim) {
  UnexpectedQueue& unexpected = matcher_->unexpected(selector.space);
  Arrival* const message = unexpected.find({selector.tag, selector.ignore, from != nullptr ? from->ref().id : 0});
  if (message != nullptr && claim) unexpected.remove(*message);
  return message;
}

// Letting the messages go frees their senders, which may be closing too.
void Endpoint::close() {
  if (mailbox_->closed()) return;
  mailbox_->close();
  mailbox_->unhandled().clear_and_dispose([](Arrival* message) { message->inbox.discard(*message); });
  if (!matcher_->remove_user()) return;
  matcher_->cancel_all(Errc::cancelled);
  while (!matcher_->landing().empty()) cancel_receive(matcher_->landing().front(), Errc::cancelled);
  for (const Space space : {Space::tagged, Space::untagged}) {
    while (Arrival* const message = probe({.space = space, .ignore = ~std::uint64_t{0}}, nullptr, true)) {
      message->inbox.discard(*message);
    }
  }
}

}  // namespace weft::core
