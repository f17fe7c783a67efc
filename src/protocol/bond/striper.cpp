// Implements Striper.
#include "protocol/bond/striper.hpp"

#include <algorithm>

namespace weft {
namespace {

// A shorter transfer goes whole and at once, and is too short to tell of a rail's speed.
constexpr std::size_t least_striped = 64 * 1024;
constexpr std::size_t largest_rdma_piece = 1024 * 1024;
// What a rail may have under way. An adapter takes turns among its transfers, so with more they would all end late.
constexpr std::size_t most_under_way = 4 * largest_rdma_piece;
constexpr Gauge::Seconds longest_under_way = 32ms;
// As for streams: what one transfer may start before it goes behind the others.
constexpr std::size_t transfer_turn = 4 * 1024 * 1024;

Legs::const_iterator leg_on(const Legs& legs, const Rail& rail) {
  const bool usable = rail.state() == Rail::State::working || rail.state() == Rail::State::stalled;
  return usable ? std::ranges::find(legs, rail.id(), &Leg::rail) : legs.end();
}

}  // namespace

bool Striper::start(const Transfer& transfer, const Legs& legs) {
  const auto reaches = [&](const Rail* rail) { return leg_on(legs, *rail) != legs.end(); };
  const auto rail = std::ranges::find_if(rails_.active(), reaches);
  if (rail == rails_.active().end()) return false;
  const std::size_t size = transfer.local.left();
  try {
    waiting_.push_back({transfer, legs, size, &waiting_});
  } catch (const std::bad_alloc&) {
    return false;
  }
  if (size >= least_striped) {
    start_waiting();
    return true;
  }
  const auto job = std::prev(waiting_.end());
  const bool started = start_piece(job, **rail, size, {});
  started ? file(job) : waiting_.pop_back();
  return started;
}

bool Striper::start_waiting() {
  if (waiting_.empty()) return false;
  const Time now = Clock::now();
  bool any = false;
  for (; !waiting_.empty() && start_next(waiting_.begin(), now); any = true) {
    const auto job = waiting_.begin();
    file(job);
    if (job->list == &waiting_ && started_in_turn_ < transfer_turn) continue;
    started_in_turn_ = 0;
    if (job->list == &waiting_) waiting_.splice(waiting_.end(), waiting_, job);
  }
  return any;
}

// False if it must wait for room.
bool Striper::start_next(Jobs::iterator job, Time now) {
  const std::vector<Rail*>& active = rails_.active();
  const std::size_t share =
      std::clamp(job->size / std::max<std::size_t>(active.size(), 1), 2 * least_striped, largest_rdma_piece);
  Earliest<Rail> earliest(now);
  bool reachable = false;
  for (Rail* const rail : active) {
    if (leg_on(job->legs, *rail) == job->legs.end()) continue;
    reachable = true;
    earliest.consider(*rail, rail->adapter_gauge(), std::min(job->rest.local.left(), share));
  }
  if (!reachable) return job->lost = true;
  Rail* const rail = earliest.rail();
  if (rail == nullptr) return false;
  const Gauge& gauge = rail->adapter_gauge();
  if (gauge.in_flight() >= most_under_way ||
      (gauge.in_flight() >= 2 * least_striped && gauge.time_for(gauge.in_flight(), now) > longest_under_way)) {
    return false;
  }
  for (Rail* const other : active) other->adapter_gauge().pass_over(earliest.size(), now);
  if (start_piece(job, *rail, earliest.size(), now)) {
    started_in_turn_ += earliest.size();
  } else {
    job->legs.erase(leg_on(job->legs, *rail));
  }
  return true;
}

// If it returns false, nothing has happened.
bool Striper::start_piece(Jobs::iterator job, Rail& rail, std::size_t size, Time now) {
  const std::uint32_t id = next_piece_++;
  std::span<const Extent> extents = job->rest.extents;
  std::uint64_t offset = job->extent_offset;
  Transfer part = job->rest;
  try {
    Piece& piece = pieces_.try_emplace(id, job, &rail, size).first->second;
    for (std::size_t left = size; left != 0;) {
      const std::uint64_t taken = std::min<std::uint64_t>(left, extents.front().size - offset);
      if (taken != 0) piece.extents.push_back({extents.front().offset + offset, taken});
      left -= taken;
      offset += taken;
      if (offset != extents.front().size) continue;
      extents = extents.subspan(1);
      offset = 0;
    }
    part.extents = {piece.extents.data(), piece.extents.size()};
  } catch (const std::bad_alloc&) {
    pieces_.erase(id);
    return false;
  }
  const Leg& leg = *leg_on(job->legs, rail);
  part.id = id;
  part.remote = leg.remote;
  part.part_of = job->size;
  // An atomic's cursor is empty if it fetches nothing.
  if (part.atomic()) part.extents = job->rest.extents;
  part.local.limit(size);
  if (!rail.adapter()->start(part)) {
    pieces_.erase(id);
    return false;
  }
  job->rest.local.advance(size);
  job->rest.extents = extents;
  job->extent_offset = offset;
  ++job->pieces;
  rail.on_transfer_started();
  if (job->size >= least_striped) rail.adapter_gauge().on_sent(size, now);
  return true;
}

// Moves it to the list that its state calls for.
void Striper::file(Jobs::iterator job) {
  const bool has_more = !job->lost && job->rest.local.left() != 0;
  Jobs& list = has_more ? waiting_ : job->pieces != 0 ? started_ : ended_;
  if (job->list != &list) list.splice(list.end(), *std::exchange(job->list, &list), job);
}

Striper::Pieces::iterator Striper::end_piece(Pieces::iterator piece, bool done) {
  const auto& [job, rail, size, extents] = piece->second;
  rail->on_transfer_ended();
  if (job->size >= least_striped) {
    done ? rail->adapter_gauge().on_arrived(size, Clock::now()) : rail->adapter_gauge().withdraw(size);
  }
  if (done) (job->rest.kind == Transfer::Kind::write ? rail->path().bytes_sent : rail->path().bytes_received) += size;
  job->lost = job->lost || !done;
  --job->pieces;
  file(job);
  return pieces_.erase(piece);
}

void Striper::on_piece(std::uint32_t id, bool done) { end_piece(pieces_.find(id), done); }

// In the order of their starting, in which the protocol then repeats them.
void Striper::on_rail_ended(const Rail& rail) {
  std::vector<std::uint32_t> lost;
  for (const auto& [id, piece] : pieces_) {
    if (piece.rail == &rail) lost.push_back(id);
  }
  std::ranges::sort(lost, {}, [this](std::uint32_t id) { return id - next_piece_; });
  for (const std::uint32_t id : lost) on_piece(id, false);
}

void Striper::stop(std::uint32_t id) {
  for (Jobs* const list : {&waiting_, &started_, &ended_}) {
    const auto job = std::ranges::find(*list, id, [](const Job& each) { return each.rest.id; });
    if (job == list->end()) continue;
    for (auto next = pieces_.begin(); job->pieces != 0;) {
      if (next->second.job != job) {
        ++next;
        continue;
      }
      next->second.rail->adapter()->stop(next->first);
      next = end_piece(next, false);
    }
    job->list->erase(job);
    return;
  }
}

bool Striper::progress(Sink& sink) {
  const bool any = start_waiting() || !ended_.empty();
  while (!ended_.empty()) {
    const std::uint32_t id = ended_.front().rest.id;
    const bool done = !ended_.front().lost;
    ended_.pop_front();
    sink.on_transferred(id, done);
  }
  return any;
}

}  // namespace weft
