// Implements rc::Adapter.
#include "link/rc/adapter.hpp"

#include <algorithm>
#include <thread>

#include "link/best_effort.hpp"
#include "link/rc/connection.hpp"

namespace weft::rc {
namespace {

constexpr std::uint32_t full_send_queues = 16;  // the send CQ has room for this many full send queues
constexpr std::uint32_t frugal_send_depth = 32;
// Without a shared receive queue, each peer has buffers to itself. Two more than its window take empty sends.
constexpr std::uint32_t widest_own_window = 16;
constexpr std::uint32_t spare_receives = 2;

}  // namespace

Adapter::Adapter(std::unique_ptr<rdma::Port> opened, const Tuning& link_tuning, const LinkContext& link_context)
    : port(std::move(opened)),
      tuning(link_tuning),
      context(link_context),
      probes(context.settings),
      send_pool(*port, tuning, tuning.send_pool, context.log),
      receive_pool(*port, tuning, tuning.receive_pool, context.log),
      pinning(port, tuning, context.log),
      comp_channel_(rdma::own("ibv_create_comp_channel", ibv_create_comp_channel(port->context()))),
      receive_chain_(tuning.receive_batch),
      receive_pieces_(tuning.receive_batch),
      cq_budget_(std::min<std::uint32_t>((full_send_queues * tuning.send_queue) - 1, port->device().orig_attr.max_cqe)),
      cq_watch_(context.reactor, comp_channel_->fd, EPOLLIN, [this](std::uint32_t) { on_cq_event(); }),
      async_watch_(context.reactor, port->event_fd(), EPOLLIN, [this](std::uint32_t) {
        port->read_events([this](const ibv_async_event& event) { on_async_event(event); });
      }) {
  const ibv_device_attr& device = port->device().orig_attr;
  const bool shares_receives = device.max_srq > 0;
  tuning.check_depths(device, shares_receives ? device.max_srq_wr : device.max_cqe);
  rdma::make_nonblocking(comp_channel_->fd);
  create_cq(send_cq_, cq_budget_.capacity(), tuning.send_poll);
  create_cq(receive_cq_, tuning.receive_queue, tuning.receive_poll);
  if (!shares_receives) return;
  ibv_srq_init_attr init{.attr = {.max_wr = tuning.receive_queue, .max_sge = 1}};
  srq_ = rdma::own("ibv_create_srq", rdma::with_locked_memory([&] { return ibv_create_srq(port->domain(), &init); }));
}

Adapter::~Adapter() {
  // The loop ends, because each closing connection has a deadline.
  for (bool closing = true; closing;) {
    closing = false;
    for (Connection& connection : connections_) closing |= connection.progress_if_closing();
    if (closing && poll() == 0) std::this_thread::sleep_for(50us);
  }
  if (counters_.receive_completions != 0) {
    best_effort([this] {
      context.log.debug("rc closes {} after {} send and {} receive completions, with {} and {} buffers",
                        port->info().name(), counters_.send_completions, counters_.receive_completions,
                        send_pool.size(), receive_pool.size());
    });
  }
  connections_.clear_and_dispose(std::default_delete<Connection>());
}

void Adapter::create_cq(CompletionQueue& cq, std::uint32_t size, std::uint32_t batch) {
  cq.queue = port->create_completion_queue(size, &cq, comp_channel_.get());
  cq.batch.resize(batch);
}

Connection& Adapter::add_connection() {
  connections_.push_back(*new Connection(*this));
  if (armed_) arm();
  return connections_.back();
}

void Adapter::add_peer() {
  send_pool.preallocate();
  receive_pool.preallocate();
  ++peers_;
  post_receives();
}

std::uint32_t Adapter::window() const {
  return srq_ ? tuning.window : std::min({tuning.window, widest_own_window, tuning.receive_queue - spare_receives});
}

std::uint32_t Adapter::own_receive_depth() const { return window() + spare_receives; }

Segment& Adapter::lend_receive_buffer() {
  if (receives_posted_ == tuning.receive_queue) {
    fail(Errc::out_of_resources,
         "the device has no shared receive queue, and its peers have all of WEFT_IB_RX_QUEUE_LEN");
  }
  Segment& segment = receive_pool.demand();
  ++receives_posted_;
  return segment;
}

void Adapter::return_receive_buffer(Segment& segment) {
  --receives_posted_;
  receive_pool.give(segment);
}

std::uint32_t Adapter::send_depth() const {
  const bool frugal = send_pool.lacks_locked_memory() || receive_pool.lacks_locked_memory();
  return frugal ? std::min(tuning.send_queue, frugal_send_depth) : tuning.send_queue;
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
    work += connection.progress();
    if (connection.finished()) delete &connection;
  }
  post_receives();
  return work;
}

std::span<const ibv_wc> Adapter::poll_cq(CompletionQueue& cq) {
  std::vector<ibv_wc>& batch = cq.batch;
  const int count = ibv_poll_cq(cq.queue.get(), static_cast<int>(batch.size()), batch.data());
  if (count < 0) fail_all("its completion queue cannot be read");
  return std::span(batch).first(std::max(count, 0));
}

std::size_t Adapter::poll_sends() {
  const std::span<const ibv_wc> batch = poll_cq(send_cq_);
  for (const ibv_wc& completion : batch) {
    if (const auto qp = qps_.find(completion.qp_num); qp != qps_.end()) qp->second->complete(completion);
  }
  counters_.send_completions += batch.size();
  return batch.size();
}

std::size_t Adapter::poll_receives() {
  const std::span<const ibv_wc> batch = poll_cq(receive_cq_);
  check_invariant(batch.size() <= receives_posted_);
  if (srq_) receives_posted_ -= batch.size();
  for (const ibv_wc& completion : batch) {
    Segment& segment = *reinterpret_cast<Segment*>(completion.wr_id);
    const auto qp = qps_.find(completion.qp_num);
    const bool taken = qp != qps_.end() && qp->second->handler().on_received(segment, completion);
    if (!taken && srq_) receive_pool.give(segment);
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

// Posts enough receives for every peer's window, as far as the queue and the pool allow. Beyond that a sender may get
// an RNR NAK, and its adapter retries.
void Adapter::post_receives() {
  const std::size_t batch = tuning.receive_batch;
  const std::size_t wanted = std::min<std::size_t>(tuning.receive_queue, peers_ * tuning.window + 2 * batch);
  while (srq_ && peers_ != 0 && !failed_ && receives_posted_ + batch <= wanted) {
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
    ibv_recv_wr* bad_request = nullptr;
    if (const int error = ibv_post_srq_recv(srq_.get(), receive_chain_.data(), &bad_request)) {
      fail_all(failure_text("ibv_post_srq_recv", error));
    }
  }
}

void Adapter::arm() {
  armed_ = true;
  if (connections_.empty() || failed_) return;
  for (CompletionQueue* cq : {&send_cq_, &receive_cq_}) {
    if (std::exchange(cq->armed, true)) continue;
    if (const int error = ibv_req_notify_cq(cq->queue.get(), 0)) {
      fail_all(failure_text("ibv_req_notify_cq", error));
    }
  }
}

void Adapter::on_cq_event() {
  ibv_cq* queue = nullptr;
  void* cq = nullptr;
  while (ibv_get_cq_event(comp_channel_.get(), &queue, &cq) == 0) {
    ibv_ack_cq_events(queue, 1);
    static_cast<CompletionQueue*>(cq)->armed = false;
  }
  // The event may be for a completion that was polled long ago. The next poll then finds nothing, so the worker would
  // not arm again.
  if (armed_) arm();
}

void Adapter::on_async_event(const ibv_async_event& event) {
  const std::string_view name = ibv_event_type_str(event.event_type);
  const auto handler = [&]() -> QueuePair::Handler& {
    return static_cast<QueuePair*>(event.element.qp->qp_context)->handler();
  };
  switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR: handler().on_error(IBV_WC_WR_FLUSH_ERR, name); break;
    case IBV_EVENT_QP_LAST_WQE_REACHED: handler().on_last_wqe(); break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_SRQ_ERR:
    case IBV_EVENT_DEVICE_FATAL: fail_all(name); break;
    // Connections survive a short outage. In a long one they fail when their retry count runs out.
    case IBV_EVENT_PORT_ERR: report_failure(name); break;
    default: best_effort([&] { context.log.debug("{}: {}", port->info().name(), name); });
  }
}

void Adapter::fail_all(std::string_view why) {
  if (std::exchange(failed_, true)) return;
  cq_watch_.set(0);
  async_watch_.set(0);
  for (Connection& connection : connections_) connection.fail(try_format("the adapter failed: {}", why));
}

void Adapter::report_failure(std::string_view what) const {
  std::string line;
  if (!best_effort([&] { line = fmt::format("rc on {}: {}", port->info().name(), what); })) return;
  switch (tuning.failure_level) {
    case Log::Level::off: break;
    case Log::Level::warn: context.log.warn("{}", line); break;
    case Log::Level::info: context.log.info("{}", line); break;
    case Log::Level::debug: context.log.debug("{}", line); break;
  }
}

}  // namespace weft::rc
