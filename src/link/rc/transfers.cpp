#include "link/rc/transfers.hpp"

#include <algorithm>
#include <thread>

#include "link/rc/connection.hpp"
#include "link/rc/memory_region.hpp"

namespace weft::rc {
namespace {

using Kind = Transfer::Kind;

// One request moves at most this much, so that pinning the next overlaps with moving it, and jobs take turns.
constexpr std::size_t largest_piece = std::size_t{1} << 20;
constexpr std::size_t smallest_stripe = std::size_t{64} << 10;
// Bounds what is pinned for transfers, and what stop() waits for.
constexpr std::size_t flight_limit = 4 * largest_piece;
constexpr Duration stop_limit = 1s;  // as RemoteAccess::stop() promises
constexpr std::size_t page = 4096;
constexpr std::size_t bounce_size = max_frame / page * page;  // the whole pages that fit a segment

ibv_send_wr request_for(const Transfer& transfer, std::uint64_t offset) {
  ibv_send_wr request{};
  const std::uint64_t address = transfer.remote.address + offset;
  switch (transfer.kind) {
    case Kind::write:
    case Kind::read:
      request.opcode = transfer.kind == Kind::write ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
      request.wr.rdma = {address, transfer.remote.key};
      break;
    case Kind::add:
      request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
      request.wr.atomic = {address, transfer.operand, 0, transfer.remote.key};
      break;
    case Kind::compare_swap:
      request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
      request.wr.atomic = {address, transfer.compare, transfer.operand, transfer.remote.key};
      break;
  }
  return request;
}

}  // namespace

Transfers::Transfers(Connection& connection, const Terms& terms)
    : connection_(connection), adapter_(connection.adapter), terms_(terms) {}

std::shared_ptr<Registration> Transfers::register_memory(Span memory, bool peers_read, bool peers_write, bool lasting) {
  return state_ == State::off ? nullptr : MemoryRegion::make(adapter_, memory, peers_read, peers_write, lasting);
}

// ---- Sets of lanes

void Transfers::renew(std::uint32_t set, bool wanted) {
  adapter_.drain_sends();
  // An atomic cannot be repeated unless it is known not to have run, as when it, or one before it on its lane, was
  // refused. Only stripes leave the first lane.
  const auto elsewhere = [this](const Job& job) {
    return lanes_.size() > 1 && job.size > smallest_stripe && job.requests != 0;
  };
  const bool refused_here = failure_ == IBV_WC_REM_ACCESS_ERR && std::ranges::none_of(flying_, elsewhere) &&
                            std::ranges::none_of(waiting_, elsewhere);
  const bool in_doubt = !refused_here && std::ranges::any_of(flying_, &Job::atomic);
  if (in_doubt) connection_.fail("the outcome of an adapter atomic is unknown");
  for (const auto& lane : lanes_) lane->halt();
  lanes_.clear();
  for (Job& job : flying_) job.direct = 0;  // so that stop() does not wait for lanes that have gone
  if (!in_doubt) lost_.splice(lost_.end(), flying_);
  lost_.splice(lost_.end(), waiting_);
  bytes_in_flight_ = 0;
  failure_ = IBV_WC_SUCCESS;
  set_ = set;
  state_ = wanted ? State::made : State::off;
  try {
    while (wanted && lanes_.size() < terms_.paths) {
      lanes_.push_back(std::make_unique<Lane>(adapter_, static_cast<User&>(*this), Lane::Role::transfers));
    }
  } catch (const std::exception& error) {
    lanes_.clear();
    state_ = State::off;
    report_off(cause(error));
  }
  must_tell_ = true;
  connection_.serve_later();
}

void Transfers::report_off(std::string_view why) const {
  adapter_.report_failure(fmt::format("no RDMA to a peer: {}", why));
}

void Transfers::tell() {
  Writer record;
  record.put(set_).put(state_);
  for (const auto& lane : lanes_) record.put(lane->name());
  must_tell_ = !connection_.tell_transfers(record.take());
}

void Transfers::on_record(ConstSpan record) {
  if (state_ == State::off) return;
  try {
    Reader in(record);
    const auto set = in.get<std::uint32_t>();
    const auto theirs = in.get<State>();
    if (theirs == State::off) return renew(set, false);
    if (set > set_) renew(set, true);
    if (set < set_) return;
    if (state_ == State::made) {
      for (unsigned path = 0; path < lanes_.size(); ++path) lanes_[path]->connect(terms_, path, in.get<LaneName>());
      state_ = State::connected;
      must_tell_ = true;
    }
    if (state_ == State::connected && theirs != State::made) state_ = State::ready;
  } catch (const Error& error) {
    report_off(cause(error));
    renew(set_ + 1, false);
  }
}

void Transfers::on_broken(ibv_wc_status status, std::string_view why) {
  // A flush only follows from some other failure, which may be reported later.
  if (failure_ == IBV_WC_SUCCESS || failure_ == IBV_WC_WR_FLUSH_ERR) failure_ = status;
  adapter_.context.log.debug("rc renews its RDMA lanes to a peer: {}", why);
  connection_.serve_later();
}

void Transfers::close() {
  for (const auto& lane : lanes_) lane->halt();
  lanes_.clear();
  state_ = State::off;
  must_tell_ = false;
  for (List<Job>* list : {&waiting_, &flying_, &done_, &lost_}) {
    while (!list->empty()) jobs_.destroy(&list->front());
  }
}

// ---- Jobs

bool Transfers::start(const Transfer& transfer) {
  if (state_ == State::none) renew(1, true);
  const bool lacks_atomics = adapter_.port->device().orig_attr.atomic_cap == IBV_ATOMIC_NONE;
  if (state_ == State::off || (transfer.atomic() && lacks_atomics)) return false;
  waiting_.push_back(*jobs_.make(transfer));
  // As with frames: the first goes at once, and the rest of a burst in one chain.
  if (adapter_.first_since_poll(pumped_at_)) {
    if (must_tell_) tell();
    pump();
  }
  if (!waiting_.empty()) connection_.serve_later();
  return true;
}

void Transfers::stop(std::uint32_t id) {
  for (List<Job>* list : {&waiting_, &flying_, &done_, &lost_}) {
    const auto found = std::ranges::find_if(*list, [id](const Job& job) { return job.rest.id == id && !job.stopped; });
    if (found == list->end()) continue;
    Job& job = *found;
    job.stopped = true;
    if (list == &waiting_) {
      job.posted = true;
      job.unlink();
      (job.requests == 0 ? done_ : flying_).push_back(job);
    }
    if (list == &lost_) return;
    for (const Time limit = after(stop_limit); job.direct != 0; std::this_thread::yield()) {
      if (failure_ != IBV_WC_SUCCESS || Clock::now() >= limit) return renew(set_ + 1, true);
      adapter_.drain_sends();
    }
    return;
  }
}

std::size_t Transfers::serve(Sink& sink) {
  if (failure_ != IBV_WC_SUCCESS && state_ != State::off) {
    // Withdrawn memory is no fault of the path. After anything else, new lanes would only fail again.
    const bool withdrawn =
        failure_ == IBV_WC_REM_ACCESS_ERR || failure_ == IBV_WC_LOC_PROT_ERR || failure_ == IBV_WC_WR_FLUSH_ERR;
    if (!withdrawn) report_off(ibv_wc_status_str(failure_));
    renew(set_ + 1, withdrawn);
  }
  if (must_tell_) tell();
  std::size_t work = 0;
  for (List<Job>* list : {&done_, &lost_}) {
    for (; !list->empty(); ++work) {
      Job& job = list->front();
      const std::uint32_t id = job.rest.id;
      const bool wanted = !job.stopped;
      jobs_.destroy(&job);
      if (wanted) sink.on_transferred(id, list == &done_);
    }
  }
  return work + pump();
}

std::size_t Transfers::pump() {
  if (state_ != State::ready) return 0;
  std::size_t requests = 0;
  for (; !waiting_.empty() && bytes_in_flight_ < flight_limit && post_next(waiting_.front()); ++requests) {
    Job& job = waiting_.front();
    job.unlink();
    (job.posted ? flying_ : waiting_).push_back(job);
  }
  for (const auto& lane : lanes_) lane->post();
  return requests;
}

bool Transfers::post_next(Job& job) {
  Transfer& rest = job.rest;
  const bool striped = job.size > smallest_stripe;
  Lane& lane = *lanes_[striped ? next_lane_++ % lanes_.size() : 0];
  if (!lane.claim()) return false;
  while (job.into_extent == rest.extents.front().size) {
    rest.extents = rest.extents.subspan(1);
    job.into_extent = 0;
  }
  const Extent& extent = rest.extents.front();
  const std::size_t stripe = std::clamp(round_up(job.size / lanes_.size(), page), smallest_stripe, largest_piece);
  const std::size_t size = std::min<std::size_t>(
      {rest.local.run().size(), extent.size - job.into_extent, stripe, adapter_.port->info().max_message});
  ibv_send_wr request = request_for(rest, extent.offset + job.into_extent);
  ibv_sge piece{};
  Work work{.job = &job, .local = rest.local.run().first(size)};
  if (!place(job, lane, request, piece, work)) {
    lane.unclaim();
    return false;
  }
  rest.local.advance(work.local.size());
  job.into_extent += work.local.size();
  job.posted = rest.local.left() == 0;
  ++job.requests;
  job.direct += work.direct ? 1 : 0;
  bytes_in_flight_ += work.local.size();
  if (work.local.size() >= smallest_stripe) request.send_flags |= IBV_SEND_SIGNALED;
  const bool pinned = work.region != nullptr;
  lane.add(request, piece, std::move(work));
  if (pinned) lane.post();  // so that it moves while the next piece is pinned
  return true;
}

// Decides how the adapter reaches `work.local`, which it may shorten.
bool Transfers::place(const Job& job, const Lane& lane, ibv_send_wr& request, ibv_sge& piece, Work& work) {
  const bool inbound = job.rest.kind != Kind::write;
  piece = {reinterpret_cast<std::uintptr_t>(work.local.data()), static_cast<std::uint32_t>(work.local.size()), 0};
  if (!inbound && lane.fits_inline(piece.length)) {
    request.send_flags = IBV_SEND_INLINE;
    return true;
  }
  if (!job.atomic()) {
    const std::shared_ptr<Registration> pin = job.rest.local_registration.lock();
    const auto within = pin ? static_cast<MemoryRegion&>(*pin).piece(work.local, inbound) : std::nullopt;
    if (!within && job.size >= worth_pinning() && piece.length > segment_size) {
      work.region.reset(ibv_reg_mr(adapter_.port->domain(), work.local.data(), work.local.size(),
                                   inbound ? IBV_ACCESS_LOCAL_WRITE : 0));
    }
    if (within) piece = *within;
    if (work.region) piece.lkey = work.region->lkey;
    work.direct = within || work.region;
    if (work.direct) return true;
  }
  work.segment = adapter_.send_pool.take();
  if (work.segment == nullptr) return false;
  work.local = work.local.first(std::min(work.local.size(), bounce_size));
  if (!inbound) std::ranges::copy(work.local, work.segment->data);
  piece = work.segment->piece(job.atomic() ? sizeof(std::uint64_t) : work.local.size());
  return true;
}

void Transfers::on_retired(Work& work) {
  Job& job = *work.job;
  bytes_in_flight_ -= work.local.size();
  job.direct -= work.direct ? 1 : 0;
  if (work.segment != nullptr && job.rest.kind != Kind::write && !job.stopped) {
    copy_bytes(work.local.data(), work.segment->data, work.local.size());
  }
  if (--job.requests != 0 || !job.posted) return;
  job.unlink();
  done_.push_back(job);
}

void Transfers::on_room() { adapter_.schedule(connection_); }

}  // namespace weft::rc
