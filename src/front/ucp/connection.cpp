// Implements Connection.
#include "front/ucp/connection.hpp"

#include "front/ucp/endpoints.hpp"

namespace weft::ucp {

Connection::~Connection() {
  if (pending_) pending_.release();
}

// UCP sends nothing in the untagged space, so the watch can only fail.
void Connection::watch(front::Endpoint core) {
  if (watched_) return;
  const front::Posted posted = core.watch({.space = Space::untagged, .from = peer_.ref()});
  if (!posted.request) front::throw_refusal(posted.error);
  watched_ = true;
  pending_ = posted.request;
  pending_.report_to(front::method_callback<&Connection::on_watch_failed>(*this));
}

// The peer handler hears of a peer that is still closing, when it has ended, but not of one that was never reached.
// The marker's callback runs after those of the peer's last messages.
void Connection::on_watch_failed(front::Request /*watch*/) {
  pending_ = {};
  if (!peer_.status().ended) return;
  pending_ = peer_.done();
  pending_.report_to(front::method_callback<&Connection::on_ended>(*this));
}

void Connection::on_ended(front::Request /*marker*/) {
  pending_ = {};
  table_.end(*this, peer_.status().error);
}

}  // namespace weft::ucp
