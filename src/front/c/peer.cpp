// The C API's peers: their order, their parting, and what is known of them.
#include "front/c/values.hpp"

using namespace weft;
using namespace weft::c;

weft_status weft_peer_fence(weft_peer peer) {
  return guarded(__func__, [&] { peer_of(peer).fence(); });
}

weft_status weft_peer_flush(weft_peer peer, weft_request** request) {
  return posting(__func__, request, [&] { return peer_of(peer).flush(); });
}

weft_status weft_peer_purge(weft_peer peer) {
  return guarded(__func__, [&] { peer_of(peer).purge(); });
}

weft_status weft_peer_close(weft_peer peer, weft_request** request) {
  return posting(__func__, request, [&] { return peer_of(peer).close(); });
}

void weft_peer_abort(weft_peer peer) { Peer(ref_of(peer)).abort(); }

weft_status weft_peer_quiesced(weft_peer peer, weft_request** request) {
  return posting(__func__, request, [&] { return peer_of(peer).quiescence(); });
}

weft_status weft_peer_writable(weft_peer peer, weft_request** request) {
  return posting(__func__, request, [&] { return peer_of(peer).writable(); });
}

weft_status weft_peer_discard(weft_peer peer, size_t* count) {
  return guarded(__func__, [&] {
    const std::size_t discarded = peer_of(peer).discard();
    if (count != nullptr) *count = discarded;
  });
}

uint64_t weft_peer_id(weft_peer peer) { return Peer(ref_of(peer)).id(); }

weft_status weft_peer_error(weft_peer peer) { return Peer(ref_of(peer)).error().value(); }

// The name of a link is a string literal.
const char* weft_peer_link(weft_peer peer) {
  const std::string_view link = Peer(ref_of(peer)).link();
  return link.empty() ? "" : link.data();
}

weft_status weft_peer_explain(weft_peer peer, char** text) {
  return giving(__func__, text, "text", [&] { return allocated_text(peer_of(peer).explain()); });
}

weft_status weft_peer_ip(weft_peer peer, char** text) {
  return giving(__func__, text, "text", [&] { return allocated_text(ip_text(peer_of(peer).remote())); });
}

weft_status weft_peer_counters(weft_peer peer, weft_counters* counters) {
  return guarded(__func__, [&] { write_totals(counters, "counters", peer_of(peer).counters()); });
}

weft_status weft_peer_statistics(weft_peer peer, weft_statistics* statistics) {
  return guarded(__func__, [&] { write_totals(statistics, "statistics", peer_of(peer).statistics()); });
}

weft_status weft_peer_set_user_data(weft_peer peer, void* data) {
  return guarded(__func__, [&] { peer_of(peer).set_user_data(data); });
}

weft_status weft_peer_user_data(weft_peer peer, void** data) {
  return giving(__func__, data, "data", [&] { return peer_of(peer).user_data(); });
}

weft_status weft_peer_paths(weft_peer peer, weft_path_visitor visit, void* context) {
  return guarded(__func__, [&] {
    required(visit, "visit");
    for (const PathStatus& each : peer_of(peer).paths()) {
      const weft_path path{
          sizeof path,     each.link.c_str(),   each.name.c_str(), static_cast<weft_path_state>(each.state),
          each.bytes_sent, each.bytes_received, each.losses,       each.problem.c_str()};
      visit(context, &path);
    }
  });
}
