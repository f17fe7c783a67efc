// Active messages. UCP promises no order among them, so each has a handler of its own, and a plan that is made before
// it is sent.
#include "ucp/random/program.hpp"

namespace weft::test::ucx {
namespace {

class Letter : Pinned {
 public:
  // It uses that handler id, and the next for its reply.
  Letter(Program& program, std::uint16_t id)
      : program_(program),
        route_(program.some_route()),
        id_(id),
        sent_(program.transfer(program.some_size(), program.some_layout(on_ucx()))),  // 1.13 cuts some vectors short
        received_(program.transfer(sent_.size, program.some_layout())),
        reply_(program.transfer(program.below(50), Layout::bytes)),
        old_send_(program.one_in(3)),
        old_handler_(old_send_ && program.one_in(2)),
        persistent_(!old_handler_ && program.one_in(3)),
        plan_(static_cast<Plan>(program.below(4))),
        header_(pattern(old_send_ || program.one_in(3) ? 0 : program.below(500), id)) {
    if (program.one_in(3)) flags_ |= UCP_AM_SEND_FLAG_REPLY;
    if (!old_send_ && program.one_in(3)) flags_ |= UCP_AM_SEND_FLAG_EAGER;
    if (!old_send_ && !forced(UCP_AM_SEND_FLAG_EAGER) && sent_.size > 0 && program.one_in(3))
      flags_ |= UCP_AM_SEND_FLAG_RNDV;
    if (plan_ == Plan::drop && forced(UCP_AM_SEND_FLAG_RNDV) && program.one_in(2)) verdict_ = UCS_ERR_REJECTED;
    program.vary(received_, route_.to);
    listen();
    send();
  }

  bool arrived() const { return calls_ > 0; }

  // Deals with what the handler kept.
  void resume() {
    if (kept_ == nullptr) return;
    if (plan_ == Plan::keep_and_drop) {
      if (!rendezvous_) received_.buffer.assign({static_cast<const std::byte*>(kept_), length_});
      ucp_am_data_release(route_.to.worker, kept_);
    } else if (old_handler_) {
      received_.buffer.assign({static_cast<const std::byte*>(kept_), length_});
      ucp_am_data_release(route_.to.worker, kept_);
    } else {
      fetch(kept_);
    }
  }

  void report() {
    program_.report("send with flags " + std::to_string(flags_), sent_);
    program_.print("  " + std::to_string(calls_) + " call, of " + std::to_string(length_) + " with a header of " +
                   header_seen_);
    if (forced(UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_RNDV))
      program_.print(rendezvous_ ? "  by rendezvous" : "  eager");
    if (persistent_ && !keepable_) program_.print("  which could not be kept");
    if (fetched_) require(received_.wait(), "ucp_am_recv_data_nbx");
    if (fetched_ && received_.info.length != length_)
      program_.print("  fetched " + std::to_string(received_.info.length));
    const bool has_data = plan_ == Plan::take || plan_ == Plan::keep_and_take ||
                          (plan_ == Plan::keep_and_drop && forced(UCP_AM_SEND_FLAG_EAGER));
    if (has_data) program_.print("  " + checksum(received_.buffer.contents()));
    if (!replied_) return;
    until([this] { return reply_handler_->calls > 0; });
    program_.report("  a reply of " + reply_seen_, reply_);
  }

 private:
  enum class Plan { take, drop, keep_and_take, keep_and_drop };

  bool forced(std::uint32_t flags) const { return (flags_ & flags) != 0; }

  void listen() {
    reply_handler_.emplace(route_.from.worker, id_ + 1, [this](const Handler::Message& message) {
      reply_seen_ = checksum(message.bytes());
      return UCS_OK;
    });
    if (!old_handler_) {
      handler_.emplace(
          route_.to.worker, id_, [this](const Handler::Message& message) { return handle(message); },
          persistent_ ? UCP_AM_FLAG_PERSISTENT_DATA : 0);
      return;
    }
    const auto call = [](void* self, void* data, std::size_t length, ucp_ep_h reply_ep, unsigned flags) {
      std::uint64_t attributes = reply_ep != nullptr ? UCP_AM_RECV_ATTR_FIELD_REPLY_EP : 0;
      if ((flags & UCP_CB_PARAM_FLAG_DATA) != 0) attributes |= UCP_AM_RECV_ATTR_FLAG_DATA;
      return static_cast<Letter*>(self)->handle({{}, data, length, {attributes, reply_ep}});
    };
    require(ucp_worker_set_am_handler(route_.to.worker, id_, call, this, UCP_AM_FLAG_WHOLE_MSG), "setting a handler");
  }

  void send() {
    Buffer& buffer = sent_.buffer;
    if (old_send_) {
      sent_.start(
          ucp_am_send_nb(route_.out, id_, buffer.address(), buffer.count(), buffer.type(), sent_.on_send(), flags_));
    } else {
      program_.vary(sent_, route_.from).flags(flags_);
      sent_.start(ucp_am_send_nbx(route_.out, id_, header_.data(), header_.size(), buffer.address(), buffer.count(),
                                  sent_.sending()));
    }
    program_.maybe_let_go(sent_);
  }

  ucs_status_t handle(const Handler::Message& message) {
    ++calls_;
    header_seen_ = checksum(message.header);
    length_ = message.length;
    rendezvous_ = message.has(UCP_AM_RECV_ATTR_FLAG_RNDV);
    keepable_ = rendezvous_ || message.has(UCP_AM_RECV_ATTR_FLAG_DATA);
    replied_ = message.has(UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
    if (replied_) {
      reply_.flags(UCP_AM_SEND_FLAG_EAGER);
      reply_.start(ucp_am_send_nbx(message.param.reply_ep, id_ + 1, nullptr, 0, reply_.buffer.address(), reply_.size,
                                   reply_.sending()));
    }
    if (plan_ == Plan::drop) return verdict_;
    if (plan_ != Plan::take && keepable_) {
      kept_ = message.data;
      return UCS_INPROGRESS;
    }
    if (rendezvous_) {
      fetch(message.data);
    } else {
      received_.buffer.assign(message.bytes());
    }
    return UCS_OK;
  }

  void fetch(void* descriptor) {
    fetched_ = true;
    received_.start(ucp_am_recv_data_nbx(route_.to.worker, descriptor, received_.buffer.address(),
                                         received_.buffer.count(), received_.reading()));
  }

  Program& program_;
  Route route_;
  std::uint16_t id_;
  Transfer &sent_, &received_, &reply_;
  bool old_send_, old_handler_, persistent_;
  Plan plan_;
  Data header_;
  std::uint32_t flags_ = 0;
  ucs_status_t verdict_ = UCS_OK;
  std::optional<Handler> handler_, reply_handler_;

  int calls_ = 0;
  std::string header_seen_, reply_seen_;
  std::size_t length_ = 0;
  bool rendezvous_ = false, keepable_ = false, replied_ = false, fetched_ = false;
  void* kept_ = nullptr;
};

}  // namespace

void play_active_messages(Program& program) {
  program.print("active messages");
  std::list<Letter> letters;
  for (std::size_t count = 1 + program.below(12); count > 0; --count) {
    letters.emplace_back(program, 2 * count);
    program.maybe_progress();
  }
  for (const Letter& letter : letters) until([&] { return letter.arrived(); });
  for (Letter& letter : letters) letter.resume();
  for (Letter& letter : letters) letter.report();
}

}  // namespace weft::test::ucx
