// Implements Attachment and PostSlot.
#include "link/datagram/ugni/domain.hpp"

#include <unistd.h>

#include "base/thread.hpp"

namespace weft::ugni {
namespace {

constexpr int attach_tries = 16;
constexpr std::uint32_t waiter_timeout_ms = 50;  // bounds how long closing waits for the thread
constexpr std::uint32_t cancel_timeout_ms = 100;

// Unique on a node, unless PID namespaces are in use. A pid has 22 bits; the top bit avoids the ids that MPI ranks use.
std::uint32_t next_instance() {
  constexpr unsigned count_bits = 9;
  static std::atomic<std::uint32_t> count = 0;
  return 1U << 31 | static_cast<std::uint32_t>(getpid()) << count_bits | (count++ % (1U << count_bits));
}

}  // namespace

Attachment::Attachment(const std::string& library, Reactor& reactor)
    : api_(library),
      domain_(nullptr, api_.CdmDestroy),
      watch_(reactor, signal_.fd(), EPOLLIN, [this](std::uint32_t) { signal_.clear(); }) {
  attach();
  waiter_ = Thread("weft-ugni", [this] { wait_for_posts(); });
}

Attachment::~Attachment() {
  waiter_state_ = WaiterState::stopping;
  waiter_state_.notify_one();
  waiter_.join();
}

void Attachment::attach() {
  Result result = Result::not_done;
  // NOT_DONE is an interruption, and INVALID_STATE an instance id that is taken.
  for (int i = 0; i < attach_tries && (result == Result::not_done || result == Result::invalid_state); ++i) {
    address_.instance = next_instance();
    Domain* domain = nullptr;
    require(api_.CdmCreate(address_.instance, credentials_.ptag, credentials_.cookie, domain_modes, &domain),
            "CdmCreate");
    domain_.reset(domain);
    result = api_.CdmAttach(domain, credentials_.device, &address_.nic, &nic_);
  }
  require(result, "CdmAttach");
}

void Attachment::arm() {
  if (waiter_state_.exchange(WaiterState::probing) == WaiterState::idle) waiter_state_.notify_one();
}

void Attachment::wait_for_posts() {
  for (waiter_state_.wait(WaiterState::idle); waiter_state_ != WaiterState::stopping;
       waiter_state_.wait(WaiterState::idle)) {
    std::uint64_t id = 0;
    if (api_.PostdataProbeWaitById(nic_, waiter_timeout_ms, &id) == Result::timeout) continue;
    // The probe reports the same post until it is collected, so stay idle until the next arm().
    WaiterState expected = WaiterState::probing;
    waiter_state_.compare_exchange_strong(expected, WaiterState::idle);
    signal_.raise();
  }
}

std::uint64_t Attachment::add_post(PostSlot& slot) {
  const std::uint64_t id = next_post_++;
  posts_.emplace(id, &slot);
  return id;
}

PostSlot* Attachment::finished() {
  std::uint64_t id = 0;
  if (api_.PostDataProbeById(nic_, &id) != Result::success) return nullptr;
  const auto found = posts_.find(id);
  return found == posts_.end() ? nullptr : found->second;
}

PostSlot::PostSlot(Attachment& attachment, std::optional<Address> peer)
    : attachment_(attachment), peer_(peer), endpoint_(nullptr, attachment.api().EpDestroy) {
  Endpoint* endpoint = nullptr;
  require(attachment.api().EpCreate(attachment.nic(), nullptr, &endpoint), "EpCreate");
  endpoint_.reset(endpoint);
  if (peer) require(attachment.api().EpBind(endpoint, peer->nic, peer->instance), "EpBind");
}

PostSlot::~PostSlot() {
  if (!busy()) return;
  cancel();
  collect(cancel_timeout_ms);
  attachment_.remove_post(post_);
}

Result PostSlot::post(const Datagram& out) try {
  out_ = out;
  in_.size = 0;
  const auto length = static_cast<std::uint16_t>(sizeof out.size + out.size);
  // Record the id before posting, since recording may throw. A post that is never collected would hide all later ones
  // from the probe.
  const std::uint64_t id = attachment_.add_post(*this);
  const Result result = attachment_.api().EpPostDataWId(endpoint_.get(), &out_, length, &in_, sizeof in_, id);
  if (result == Result::success) {
    post_ = id;
  } else {
    attachment_.remove_post(id);
  }
  return result;
} catch (const std::bad_alloc&) {
  return Result::error_nomem;
}

void PostSlot::cancel() { attachment_.api().EpPostDataCancelById(endpoint_.get(), post_); }

std::optional<Datagram> PostSlot::collect(std::uint32_t wait_ms) {
  const Api& api = attachment_.api();
  PostState state = PostState::error;
  Address from;
  const Result result =
      wait_ms == 0 ? api.EpPostDataTestById(endpoint_.get(), post_, &state, &from.nic, &from.instance)
                   : api.EpPostDataWaitById(endpoint_.get(), post_, wait_ms, &state, &from.nic, &from.instance);
  const bool unfinished = result == Result::success ? state == PostState::pending || state == PostState::remote_data
                                                    : result != Result::no_match && result != Result::size_error;
  if (unfinished) return std::nullopt;
  attachment_.remove_post(std::exchange(post_, 0));
  if (result != Result::success || state != PostState::completed || in_.size == 0) return std::nullopt;
  return in_;
}

}  // namespace weft::ugni
