#include "link/rc/adapter.hpp"

#include <algorithm>
#include <thread>

#include "link/rc/connection.hpp"

namespace weft::rc {
namespace {

constexpr std::uint32_t full_lanes = 16;  // so many may fill their send queues at once

}  // namespace

Adapter::Adapter(std::unique_ptr<rdma::Port> opened, const Tuning& link_tuning, const LinkContext& link_context)
    : port(std::move(opened)),
      tuning(link_tuning),
      context(link_context),
      send_pool(*port, tuning.send_pool, context.log),
      receive_pool(*port, tuning.receive_pool, context.log),
      wakeups_(rdma::own("ibv_create_comp_channel", ibv_create_comp_channel(port->context()))),
      receive_chain_(tuning.receive_batch),
      receive_pieces_(tuning.receive_batch),
      send_limit_(std::min<std::uint32_t>(full_lanes * tuning.send_queue, port->device().orig_attr.max_cqe)),
      wakeup_watch_(context.reactor, wakeups_->fd, EPOLLIN, [this](std::uint32_t) { on_wakeup(); }),
      event_watch_(context.reactor, port->event_fd(), EPOLLIN, [this](std::uint32_t) {
        port->read_events([this](const ibv_async_event& event) { on_event(event); });
      }) {
  const ibv_device_attr& device = port->device().orig_attr;
  const auto check_depth = [](std::string_view variable, std::int64_t depth, int limit) {
    if (depth > limit) fail(Errc::invalid_argument, "{} is above the device's limit of {}", variable, limit);
  };
  if (device.max_srq == 0) fail(Errc::unsupported, "the device has no shared receive queues");
  check_depth("WEFT_IB_TX_QUEUE_LEN", tuning.send_queue, std::min(device.max_qp_wr, device.max_cqe));
  check_depth("WEFT_IB_RX_QUEUE_LEN", tuning.receive_queue, std::min(device.max_srq_wr, device.max_cqe));
  rdma::make_nonblocking(wakeups_->fd);
  open(sends_, send_limit_, tuning.send_poll);
  open(receives_, tuning.receive_queue, tuning.receive_poll);
  ibv_srq_init_attr init{.attr = {.max_wr = tuning.receive_queue, .max_sge = 1}};
  receive_queue_ = rdma::own("ibv_create_srq", ibv_create_srq(port->domain(), &init));
}

Adapter::~Adapter() {
  // Each of them gives up by its own deadline.
  for (bool parting = true; parting;) {
    parting = false;
    for (Connection& connection : connections_) parting |= connection.advance_if_parting();
    if (parting && poll() == 0) std::this_thread::sleep_for(50us);
  }
  if (counters_.receive_completions != 0) context.log.debug("rc closes {}", describe());
  connections_.clear_and_dispose(std::default_delete<Connection>());
}

void Adapter::open(Completions& completions, std::uint32_t size, std::uint32_t batch) {
  completions.queue = rdma::own(
      "ibv_create_cq", ibv_create_cq(port->context(), static_cast<int>(size), &completions, wakeups_.get(), 0));
  completions.batch.resize(batch);
}

Connection& Adapter::add_connection() {
  connections_.push_back(*new Connection(*this));
  if (sleeping_) arm();
  return connections_.back();
}

void Adapter::join() {
  send_pool.prime();
  receive_pool.prime();
  ++peers_;
  refill();
}

void Adapter::schedule(Connection& connection) {
  if (!connection.Hook<>::is_linked()) scheduled_.push_back(connection);
}

std::size_t Adapter::poll() {
  if (connections_.empty()) return 0;
  ++polls_;
  std::size_t work = poll_receives() + poll_sends();
  List<Connection> due;
  due.swap(scheduled_);
  while (!due.empty()) {
    Connection& connection = due.front();
    due.pop_front();
    work += connection.serve();
    if (connection.finished()) delete &connection;
  }
  refill();
  return work;
}

std::span<const ibv_wc> Adapter::take(Completions& completions) {
  std::vector<ibv_wc>& batch = completions.batch;
  const int count = ibv_poll_cq(completions.queue.get(), static_cast<int>(batch.size()), batch.data());
  if (count < 0) break_down("its completion queue cannot be read");
  return std::span(batch).first(std::max(count, 0));
}

std::size_t Adapter::poll_sends() {
  const std::span<const ibv_wc> batch = take(sends_);
  for (const ibv_wc& completion : batch) {
    if (const auto lane = lanes_.find(completion.qp_num); lane != lanes_.end()) lane->second->complete(completion);
  }
  counters_.send_completions += batch.size();
  return batch.size();
}

std::size_t Adapter::poll_receives() {
  const std::span<const ibv_wc> batch = take(receives_);
  audit(batch.size() <= receives_posted_);
  receives_posted_ -= batch.size();
  for (const ibv_wc& completion : batch) {
    Segment& segment = *reinterpret_cast<Segment*>(completion.wr_id);
    const auto lane = lanes_.find(completion.qp_num);
    if (lane == lanes_.end() || !lane->second->user().on_received(segment, completion)) receive_pool.give(segment);
  }
  counters_.receive_completions += batch.size();
  return batch.size();
}

void Adapter::drain_sends() {
  while (poll_sends() != 0) {
  }
}

void Adapter::drain_receives() {
  while (poll_receives() != 0) {
  }
}

// Each peer's window is backed by receives while the queue and the pool allow. Beyond that a sender may find none,
// and its adapter tries again.
void Adapter::refill() {
  const std::size_t batch = tuning.receive_batch;
  const std::size_t wanted = std::min<std::size_t>(tuning.receive_queue, peers_ * tuning.window + 2 * batch);
  while (peers_ != 0 && !broken_ && receives_posted_ + batch <= wanted) {
    std::size_t count = 0;
    for (; count < batch; ++count) {
      Segment* const segment = receive_pool.take();
      if (segment == nullptr) break;
      receive_pieces_[count] = segment->piece(segment_size);
      receive_chain_[count] = {reinterpret_cast<std::uintptr_t>(segment), nullptr, &receive_pieces_[count], 1};
      if (count != 0) receive_chain_[count - 1].next = &receive_chain_[count];
    }
    if (count == 0) return;
    receives_posted_ += count;
    ibv_recv_wr* refused = nullptr;
    if (const int error = ibv_post_srq_recv(receive_queue_.get(), receive_chain_.data(), &refused)) {
      break_down("ibv_post_srq_recv: " + errno_text(error));
    }
  }
}

void Adapter::arm() {
  sleeping_ = true;
  if (connections_.empty() || broken_) return;
  for (Completions* completions : {&sends_, &receives_}) {
    if (std::exchange(completions->armed, true)) continue;
    if (const int error = ibv_req_notify_cq(completions->queue.get(), 0)) {
      break_down("ibv_req_notify_cq: " + errno_text(error));
    }
  }
}

void Adapter::on_wakeup() {
  ibv_cq* queue = nullptr;
  void* completions = nullptr;
  while (ibv_get_cq_event(wakeups_.get(), &queue, &completions) == 0) {
    ibv_ack_cq_events(queue, 1);
    static_cast<Completions*>(completions)->armed = false;
  }
  // The completion that raised the event may have been polled long ago, and then no poll asks for arming again.
  if (sleeping_) arm();
}

void Adapter::on_event(const ibv_async_event& event) {
  const std::string_view name = ibv_event_type_str(event.event_type);
  const auto user = [&]() -> Lane::User& { return static_cast<Lane*>(event.element.qp->qp_context)->user(); };
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: user().on_broken(IBV_WC_WR_FLUSH_ERR, name); break;
    case IBV_EVENT_QP_LAST_WQE_REACHED: user().on_last_receive(); break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL: break_down(std::string(name)); break;
    // Connections outlast a short outage, and fail by their own retry count in a long one.
    case IBV_EVENT_PORT_ERR: report_failure(name); break;
    default: context.log.debug("{}: {}", port->info().name(), name);
  }
}

void Adapter::break_down(const std::string& why) {
  if (std::exchange(broken_, true)) return;
  wakeup_watch_.set(0);
  event_watch_.set(0);
  for (Connection& connection : connections_) connection.fail("the adapter failed: " + why);
}

void Adapter::report_failure(std::string_view what) const {
  const std::string line = fmt::format("rc on {}: {}", port->info().name(), what);
  switch (tuning.failure_level) {
    case Log::Level::off: break;
    case Log::Level::warn: context.log.warn("{}", line); break;
    case Log::Level::info: context.log.info("{}", line); break;
    case Log::Level::debug: context.log.debug("{}", line); break;
  }
}

std::string Adapter::describe() const {
  std::string text = fmt::format("{} ({})", port->info().name(), port->plan().sources.front().address.str());
  if (counters_.receive_completions == 0) return text;
  return text + fmt::format(" after {} send and {} receive completions, with {} and {} buffers",
                            counters_.send_completions, counters_.receive_completions, send_pool.size(),
                            receive_pool.size());
}

}  // namespace weft::rc
