// Implements Callers.
#include "connect/callers.hpp"

#include <algorithm>

namespace weft {
namespace {

// How long a caller without a socket is remembered.
constexpr Duration caller_memory = 10s;

// The table holds one reference, and each acceptor another.
bool has_socket(const std::weak_ptr<Caller>& caller) { return caller.use_count() > 1; }

}  // namespace

std::shared_ptr<Caller> Callers::join(std::uint64_t worker, const std::string& process, const SocketAddress& from) {
  const Time now = Clock::now();
  if (now >= next_sweep_) sweep(now);
  auto found = by_worker_.find(worker);
  if (found == by_worker_.end()) found = by_worker_.emplace(worker, std::make_shared<Caller>()).first;
  Caller& caller = *found->second;
  const bool comes_back = std::exchange(caller.declined, false) && caller.verdict == Caller::Verdict::admitted;
  if (!has_socket(found->second) && !comes_back) {
    undecided_.erase(caller.applicant.ticket);
    caller.verdict = Caller::Verdict::none;
  }
  caller.last_seen = now;
  caller.applicant.worker = worker;
  caller.applicant.process = process;
  if (from.family() != AF_UNSPEC && caller.verdict == Caller::Verdict::none) caller.applicant.remote = from;
  return found->second;
}

void Callers::sweep(Time now) {
  next_sweep_ = now + 1s;
  std::erase_if(by_worker_, [now](const auto& each) {
    return !has_socket(each.second) && now - each.second->last_seen > caller_memory;
  });
  std::erase_if(undecided_, [](const auto& each) { return each.second.expired(); });
}

// Those who are still there, and have not been handed out.
std::size_t Callers::count_waiting() {
  return std::count_if(undecided_.upper_bound(last_handed_out_), undecided_.end(),
                       [](const auto& each) { return has_socket(each.second); });
}

// The announcement of one who has gone serves for the next, so they cannot pile up while the owner computes.
void Callers::apply(const std::shared_ptr<Caller>& caller) {
  if (caller->verdict == Caller::Verdict::none) {
    undecided_.emplace(caller->applicant.ticket = ++last_ticket_, caller);
    caller->verdict = Caller::Verdict::pending;
    if (announced_ >= count_waiting()) return;
  } else if (caller->verdict != Caller::Verdict::pending || caller->applicant.ticket <= last_handed_out_ ||
             announced_ != 0) {
    return;  // else its announcement was lost, for want of memory
  }
  on_applicant_();
  ++announced_;
}

std::optional<Applicant> Callers::next_applicant() {
  if (announced_ != 0) --announced_;
  for (auto next = undecided_.upper_bound(last_handed_out_); next != undecided_.end(); next = undecided_.erase(next)) {
    if (!has_socket(next->second)) continue;
    std::optional applicant = next->second.lock()->applicant;
    last_handed_out_ = next->first;
    return applicant;
  }
  return std::nullopt;
}

bool Callers::decide(std::uint64_t ticket, std::optional<std::string> refusal) noexcept {
  const auto application = undecided_.extract(ticket);
  const std::shared_ptr<Caller> caller = application ? application.mapped().lock() : nullptr;
  if (!caller) return false;
  caller->verdict = refusal ? Caller::Verdict::refused : Caller::Verdict::admitted;
  if (refusal) caller->refusal = std::move(*refusal);
  return true;
}

}  // namespace weft
