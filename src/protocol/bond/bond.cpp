// Implements Bond.
#include "protocol/bond/bond.hpp"

#include <algorithm>

#include "base/settings.hpp"

namespace weft {
namespace {

// A transfer of this size is worth further rails. They are asked for at most so often, and wanted for so long.
constexpr std::size_t large_transfer = 128 * 1024;
constexpr Duration ask_interval = 1s;
constexpr Duration wanted_for = 3s;
constexpr std::size_t largest_lone_piece = 1024 * 1024;

constexpr Duration usual_tick = 20ms;
// While no rail has answered for long, as with a peer in a debugger.
constexpr Duration slow_tick = 250ms;
constexpr Duration slow_tick_after = 4s;
// The time between the dialler's probes: the first until the session has been idle for so many, and then the second.
constexpr Duration busy_heartbeat = 500ms;
constexpr unsigned busy_beats = 20;
constexpr Duration idle_heartbeat = 2s;
// Without a connection, a killed peer cannot be told from an outage unless its port can be dialled. So this limit
// holds even where `peer_timeout` is infinite.
constexpr Duration longest_without_rails = 30s;

// So many of the oldest entries are looked at for one that is late.
constexpr std::size_t most_to_overtake = 64;

// Of frames, in positions. Prompt acks keep the peer's log in its cache.
constexpr std::size_t longest_ack_interval = 128 * 1024;
// A `drop` is kept even when the log is full.
constexpr std::size_t room_for_drops = 16 * 1024;

constexpr std::string_view no_memory_for_replay = "this process has no memory left for what it may have to send again";

}  // namespace

Bond::Bond(const Terms& terms, PathTable& table, Scheduler& scheduler, Reactor& reactor, BytePool& pool)
    : terms_(terms),
      table_(table),
      scheduler_(scheduler),
      pool_(pool),
      log_(terms.replay_limit),
      resequencer_(pool, terms.replay_limit, [this](RailId id) { on_drop(id); }),
      shared_{*this, log_, resequencer_, table, std::min(terms.replay_limit / 8, longest_ack_interval), terms.failover},
      rails_(shared_, terms.rails, terms.peer_timeout),
      striper_(rails_),
      tick_length_(usual_tick),
      tick_(reactor, [this] { tick(); }),
      heartbeat_(reactor, [this] { beat(); }) {
  adapters_.reserve(RailSet::max_rails);
}

void Bond::start(Sink& sink, ControlSocket /*none*/) {
  sink_ = &sink;
  resequencer_.start(sink);
  review_rails();
  needs_turn();
  needs_ticks();
  if (terms_.failover && terms_.dialled) beat();
}

void Bond::add_rail(RailId id, PathTable::Entry& path, std::unique_ptr<Channel> channel, ControlSocket control) {
  RemoteAccess* const adapter = rails_.add(id, path, std::move(channel), std::move(control)).adapter();
  // From now on, so that keys are never given out without one for a rail that the peer has begun to use.
  if (adapter != nullptr) adapters_.push_back({id, adapter});
}

bool Bond::revoke() noexcept {
  sink_ = nullptr;
  on_need_ = nullptr;
  ending_ = true;
  unlink();
  tick_.set(never);
  heartbeat_.set(never);
  adapters_.clear();
  for (const auto& rail : rails_.all()) {
    rail->say_leave(head_);
    rail->end({});
  }
  return true;
}

// ---- Sending

std::byte* Bond::reserve(std::size_t size) {
  Rail* const lead = rails_.lead();
  if (lead == nullptr) return nullptr;
  return lead->vital() && log_.empty() ? lead->reserve(head_, size) : reserve_within_limit(*lead, size);
}

[[gnu::noinline]] std::byte* Bond::reserve_within_limit(Rail& lead, std::size_t size) {
  if (log_.room(head_) < span_of_frame(size)) return nullptr;
  if (lead.has_queue() && lead.feed()) needs_turn();
  return reserved_ = lead.reserve(head_, size);
}

void Bond::commit(std::size_t size, Push push) {
  Rail& lead = *rails_.lead();
  last_was_kept_ = terms_.failover;
  if (terms_.failover) return commit_kept(lead, size, push);
  head_ += span_of_frame(size);
  lead.commit(size, push);
}

[[gnu::noinline]] void Bond::commit_kept(Rail& lead, std::size_t size, Push push) {
  try {
    log_.append(Record(pool_, head_, ConstSpan(reserved_, size))).rail = lead.id();
  } catch (const std::bad_alloc&) {
    fail(no_memory_for_replay);
  }
  head_ += span_of_frame(size);
  lead.commit(size, push);
}

void Bond::flush() {
  for (const auto& rail : rails_.all()) {
    if (rail->state() != Rail::State::ended) rail->channel().flush();
  }
}

BulkResult Bond::write_bulk(StreamId stream, Cursor& source) {
  const std::size_t before = source.left();
  Rail* rail = rails_.lead();
  std::size_t size = owed_bulk();
  if (size == 0) {
    const Time now = Clock::now();
    if (before >= large_transfer) want_rails(now);
    const std::size_t most = std::min(before, log_.room(head_));
    if (most < std::min(before, Gauge::least_piece)) return BulkResult::blocked;
    if (!carries_bulk()) governor_.on_busy(now);
    const Earliest<Rail> earliest = choose_rail(most, now);
    rail = earliest.rail();
    size = earliest.size();
    if (rail == nullptr) return BulkResult::blocked;
    if (rail->feed()) needs_turn();
    if (rail->has_queue()) return BulkResult::blocked;
    if (!rail->vital()) return write_kept(*rail, stream, source, size, now);
  }
  last_was_kept_ = false;
  const std::size_t announced = rail->lend(head_, stream, source, size);
  head_ += announced;
  if (announced != 0 && rails_.active().size() > 1) {
    const Time now = Clock::now();
    for (Rail* const other : rails_.active()) other->gauge().pass_over(announced, now);
  }
  return source.left() != before ? BulkResult::moved : BulkResult::blocked;
}

bool Bond::carries_bulk() const {
  return std::ranges::any_of(rails_.active(), [](Rail* rail) { return rail->gauge().in_flight() != 0; });
}

Earliest<Rail> Bond::choose_rail(std::size_t most, Time now) const {
  Earliest<Rail> earliest(now);
  const std::vector<Rail*>& active = rails_.active();
  if (active.size() > 1 && governor_.stripes()) {
    for (Rail* const rail : active) earliest.consider(*rail, rail->gauge(), std::min(most, Record::largest));
  } else if (!active.empty()) {
    // The lead may need no copy, so another must be much faster.
    const auto worth = [&](Rail* rail) { return rail->gauge().known_rate(now) * (rail == rails_.lead() ? 2 : 1); };
    Rail& best = **std::ranges::max_element(active, {}, worth);
    earliest.consider(best, best.gauge(), std::min(most, best.vital() ? largest_lone_piece : Record::largest));
  }
  return earliest;
}

BulkResult Bond::write_kept(Rail& rail, StreamId stream, Cursor& source, std::size_t size, Time now) try {
  Record record(pool_, head_, size, stream);
  Cursor rest = source;
  rest.copy_out(record.room().data(), size);
  record.grow(size);
  ReplayLog::Entry& entry = log_.append(std::move(record));
  source = rest;
  head_ += size;
  last_was_kept_ = true;
  for (Rail* const other : rails_.active()) other->gauge().pass_over(size, now);
  rail.enqueue(entry, now);
  rail.feed();
  if (rail.has_queue()) needs_turn();
  return BulkResult::moved;
} catch (const std::bad_alloc&) {
  fail(no_memory_for_replay);
  return BulkResult::blocked;
}

bool Bond::merges_stream(std::size_t size, Push push) {
  Rail* const lead = rails_.lead();
  return lead != nullptr && lead->state() != Rail::State::ended && lead->channel().merges_stream(size, push);
}

std::size_t Bond::owed_bulk() const {
  const Rail* const lead = rails_.lead();
  return lead != nullptr && lead->state() != Rail::State::ended ? lead->owed_by_session() : 0;
}

// A rail excuses by itself what is kept.
void Bond::excuse_last() {
  if (Rail* const lead = rails_.lead(); lead != nullptr && !last_was_kept_) lead->channel().excuse_last();
}

bool Bond::start_transfer(const Transfer& transfer, const Legs& legs) {
  // A write that is lost may have landed all the same. A short one may be a flag, which must not be set twice.
  if (terms_.failover && transfer.kind == Transfer::Kind::write && transfer.local.left() <= max_inline) return false;
  if (transfer.local.left() >= large_transfer) want_rails(Clock::now());
  const bool started = striper_.start(transfer, legs);
  if (striper_.has_ended()) needs_turn();
  return started;
}

void Bond::stop_transfer(std::uint32_t id) {
  striper_.stop(id);
  needs_turn();  // others may have waited for its room
}

void Bond::want_rails(Time now) {
  if (terms_.rails == 1 || now - rails_wanted_at_ < ask_interval) return;
  on_rails_wanted();
  Rail* const lead = rails_.lead();
  if (lead == nullptr) return;
  lead->probe(true);
  lead->feed();  // ahead of the transfer
}

void Bond::on_rails_wanted() {
  rails_wanted_at_ = Clock::now();
  if (on_need_) on_need_();
}

bool Bond::wants_rails() const { return Clock::now() - rails_wanted_at_ < wanted_for; }

// ---- What the rails report

void Bond::needs_turn() {
  has_news_ = true;
  if (sink_ != nullptr) scheduler_.schedule(*this);
}

void Bond::needs_ticks() {
  if (!tick_.pending() && sink_ != nullptr) tick_.set(after(tick_length_ = usual_tick));
}

void Bond::on_state_changed(Rail& rail) {
  if (rail.state() == Rail::State::working) {
    if (rail.adapter() != nullptr && rail.id() != 0) has_new_adapters_ = true;
    stranded_for_ = unreachable_for_ = {};
    if (tick_length_ != usual_tick) tick_.set(never);
  } else {
    if (rail.state() == Rail::State::ended && rail.vital()) wind_down(rail.why_ended());
    has_broken_ = has_broken_ || rail.state() == Rail::State::ended;
    rails_.probe_all();
  }
  needs_review_ = true;
  needs_turn();
  needs_ticks();
}

void Bond::on_delivered(Position position, bool was_busy) {
  if (position > head_) protocol_error("an ack of what was never sent");
  if (position > delivered_ && was_busy) governor_.on_delivered(position - delivered_, Clock::now());
  delivered_ = std::max(delivered_, position);
  needs_turn();
}

void Bond::on_piece_transferred(std::uint32_t id, bool done) {
  striper_.on_piece(id, done);
  needs_turn();
}

// The peer repeats by frames what its adapter had under way on that rail. This comes first, so nothing of the first try
// can land afterwards.
void Bond::on_drop(RailId id) {
  if (Rail* const rail = rails_.find(id)) rail->end("the other end has given it up");
}

void Bond::on_leave(Position last) {
  last_ = last;
  wind_down("it closed or aborted the connection");
}

void Bond::wind_down(std::string_view why) noexcept {
  if (!std::exchange(ending_, true)) why_over_ = try_format("{}", why);
  needs_review_ = true;
  needs_turn();
  needs_ticks();
}

void Bond::fail(std::string_view why) noexcept {
  wind_down(why);
  over_ = true;
}

// ---- Its turn

Scheduler::Task::Turn Bond::pump() {
  bool worked = std::exchange(has_news_, false);
  try {
    worked = take_turn() || worked;
  } catch (const std::bad_alloc&) {
    fail(no_memory_for_replay);
  }
  if (sink_ == nullptr) return {1, false};
  if (over_ || (ending_ && (!rails_.any_left() || resequencer_.delivered() >= last_))) {
    std::exchange(sink_, nullptr)->on_closed(why_over_);
    return {1, false};
  }
  return {worked || has_news_ ? 1U : 0U, has_news_ || std::ranges::any_of(rails_.all(), &Rail::has_output)};
}

bool Bond::take_turn() {
  if (over_) return false;
  for (const auto& rail : rails_.all()) rail->let_go(delivered_);
  log_.release(delivered_);
  if (std::exchange(needs_review_, false)) review_rails();
  if (has_broken_ && !ending_ && rails_.peer_lives()) {
    has_broken_ = false;
    table_.confirm_losses();
  }
  overtake();
  bool worked = false;
  for (const auto& rail : rails_.all()) worked = rail->feed() || worked;
  flush();
  return striper_.progress(*sink_) || worked;
}

void Bond::review_rails() {
  // Both ends dial while no rail answers, and the old rail may come back too. Only one end may choose among them.
  if (terms_.failover && terms_.dialled) rails_.trim(terms_.rails_per_path);
  while (const std::unique_ptr<Rail> rail = rails_.take_ended()) bury(*rail);
  rails_.review();
  if (!terms_.failover && rails_.find(0) == nullptr) rails_.retire();
  replay();
  if (on_need_) on_need_();
}

void Bond::bury(const Rail& rail) {
  std::erase_if(adapters_, [&](const RailAdapter& each) { return each.rail == rail.id(); });
  of_ended_rails_.received += rail.received();
  of_ended_rails_.retransmissions += rail.channel().headway().retransmissions;
  try {
    striper_.on_rail_ended(rail);
    const FrameHeader drop{.type = FrameType::drop, .id = rail.id()};
    log_.append(Record(pool_, head_, bytes_of(drop))).rail = rail.id();
    head_ += span_of_frame(sizeof drop);
    if (log_.bytes() > terms_.replay_limit + room_for_drops) fail("it loses connections, and acknowledges nothing");
  } catch (const std::bad_alloc&) {
    fail(no_memory_for_replay);
  }
}

// Gives the lead what was last given to a rail that has ended, or that has stalled while the lead works.
void Bond::replay() {
  Rail* const lead = rails_.lead();
  if (lead == nullptr) return;
  const auto is_lost = [&](const Rail* rail) {
    return rail == nullptr || (rail->state() != Rail::State::working && lead->state() == Rail::State::working);
  };
  const Time now = Clock::now();
  for (const auto& rail : rails_.all()) {
    if (is_lost(rail.get())) rail->clear_queue();
  }
  for (ReplayLog::Entry& entry : log_.entries()) {
    if (!is_lost(rails_.find(entry.rail))) continue;
    lead->enqueue(entry, now);
    table_.count_replayed(entry.record.bytes().size());
  }
}

// A rail with nothing to do repeats the pieces that would otherwise hold all later ones up. So neither a wrong guess at
// a rail's speed, nor a cut that is yet to be noticed, keeps the others waiting.
void Bond::overtake() {
  if (rails_.active().size() < 2 || log_.entries().empty()) return;
  const Time now = Clock::now();
  Rail* idle = nullptr;
  for (Rail* const rail : rails_.active()) {
    if (rail->gauge().in_flight() != 0 || rail->has_queue()) continue;
    if (idle == nullptr || rail->gauge().rate(now) > idle->gauge().rate(now)) idle = rail;
  }
  if (idle == nullptr) return;
  std::deque<ReplayLog::Entry>& entries = log_.entries();
  for (std::size_t at = 0; at < std::min(entries.size(), most_to_overtake); ++at) {
    ReplayLog::Entry& entry = entries[at];
    Rail* const slow = rails_.find(entry.rail);
    if (!entry.record.stream() || entry.overtaken || slow == nullptr || slow == idle) continue;
    const Gauge& late = slow->gauge();
    if (entry.mark <= late.settled()) continue;
    const std::size_t size = entry.record.bytes().size();
    const Gauge::Seconds expected = std::max(late.time_for(entry.mark - late.settled(), now), late.silence(now));
    if (expected < (2 * idle->gauge().time_for(idle->gauge().in_flight() + size, now)) + 1ms) continue;
    idle->enqueue(entry, now);
    entry.overtaken = true;
    table_.count_replayed(size);
  }
}

// ---- Time

void Bond::tick() {
  const Duration passed = tick_length_;
  const bool busy = rails_.tick(passed);
  const bool in_trouble = ending_ || stranded();
  if (in_trouble) judge_silence(passed);
  if (busy || in_trouble) {
    tick_length_ = stranded_for_ > slow_tick_after && !ending_ ? slow_tick : usual_tick;
    tick_.set(after(tick_length_));
  }
  needs_turn();
}

void Bond::judge_silence(Duration passed) {
  if (ending_) {
    const std::uint64_t received = headway().received;
    quiet_ = std::exchange(received_at_tick_, received) == received ? quiet_ + passed : Duration();
    over_ = over_ || quiet_ >= (2 * usual_tick) + rails_.round_trip();
    return;
  }
  stranded_for_ += passed;
  const bool connected = rails_.any_left();
  // A peer that is merely stopped fails only if something waits for it, which the session judges.
  unreachable_for_ = connected && host_answers_ ? Duration() : unreachable_for_ + passed;
  const Duration limit = !connected && terms_.peer_timeout == forever ? longest_without_rails : terms_.peer_timeout;
  if (unreachable_for_ < limit) return;
  fail(try_format("no path to it has worked for {}{}: it has ended, or its host or every path to it is down{}",
                  duration_text(limit), limit == terms_.peer_timeout ? " (WEFT_PEER_TIMEOUT)" : "", table_.problems()));
}

// An end that only receives would not notice a cut, and its peer may be unable to dial it.
void Bond::beat() {
  if (Rail* const lead = rails_.lead(); lead != nullptr && lead->answered()) lead->probe();
  const Position moved = head_ + resequencer_.delivered();
  idle_beats_ = std::exchange(moved_at_beat_, moved) == moved ? std::min(idle_beats_ + 1, busy_beats) : 0;
  heartbeat_.set(after(std::min(idle_beats_ < busy_beats ? busy_heartbeat : idle_heartbeat, terms_.peer_timeout / 4)));
}

Headway Bond::headway() const noexcept {
  Headway sum = of_ended_rails_;
  sum.written = head_;
  sum.acknowledged = delivered_;
  for (const auto& rail : rails_.all()) {
    const Headway its = rail->channel().headway();
    sum.retransmissions += its.retransmissions;
    sum.received += rail->received();
    if (!rail->vital()) continue;
    // Its frames get no ack.
    sum.written = its.written;
    sum.acknowledged = its.acknowledged;
    sum.received += its.received + delivered_;
  }
  return sum;
}

std::string Bond::explain_silence() const noexcept {
  const Rail* const lead = rails_.lead();
  std::string text = lead != nullptr ? lead->channel().explain_silence() : "";
  if (terms_.failover)
    return try_format("{}{}", text.empty() ? std::string_view("no other path leads to it") : text, table_.problems());
  if (rails_.all().size() < 2) return text;
  return try_format("{}{}with WEFT_FAILOVER=yes at both ends, another path could have taken over", text,
                    text.empty() ? "" : "; ");
}

}  // namespace weft
