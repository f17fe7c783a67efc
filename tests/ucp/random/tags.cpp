// Tagged messages. Which receive takes which message does not depend on timing while one endpoint sends. So before
// another endpoint sends, and before a probe or a cancel, the episode waits until all that was sent has arrived.
#include "ucp/random/program.hpp"

namespace weft::test::ucx {
namespace {

// A tag has the marker's bit, the number of its send from bit 8 up, and below that a subject that receives choose by.
constexpr ucp_tag_t marker = ucp_tag_t{1} << 63;
constexpr ucp_tag_t subject_bits = 3;

class Tags {
 public:
  explicit Tags(Program& program) : program_(program), receiver_(program.some_route().to) {}

  void play() {
    program_.print("tags");
    for (std::size_t steps = program_.below(40); steps > 0; --steps) {
      const std::size_t choice = program_.below(12);
      if (choice < 5) send();
      if (choice >= 5 && choice < 9) receive();
      if (choice == 9 || choice == 10) probe(some_pattern(), choice == 10);
      if (choice == 11 && !receives_.empty()) cancel(receives_[program_.below(receives_.size())]);
      program_.maybe_progress();
    }
    for (const Receive& receive : receives_) cancel(receive);
    while (probe({0, marker}, true)) continue;
    for (const auto& [message, length] : claims_) receive_claimed(message, length);
    for (const Receive& receive : receives_) report(receive);
    for (const Send& send : sends_) program_.report("send of " + std::to_string(send.transfer->size), *send.transfer);
  }

 private:
  struct Pattern {
    ucp_tag_t tag, mask;
  };
  struct Send {
    Transfer* transfer;
    bool synchronous;
  };
  struct Receive {
    Transfer* transfer;
    bool polled;  // it has no callback
  };

  Pattern some_pattern() {
    if (program_.one_in(8)) return {(program_.below(sends_.size() + 2) << 8) | program_.below(4), ~ucp_tag_t{0}};
    return {program_.draw() & ~marker, marker | program_.below(subject_bits + 1)};
  }

  void settle() {
    if (unsettled_ == nullptr) return;
    Operation sent, received;
    sent.start(ucp_tag_send_nbx(*unsettled_, nullptr, 0, marker, sent.sending()));
    received.start(ucp_tag_recv_nbx(receiver_.worker, nullptr, 0, marker, marker, received.receiving()));
    require(received.wait(), "receiving a marker");
    require(sent.wait(), "sending a marker");
    unsettled_ = nullptr;
  }

  void send() {
    const Route route = program_.some_route();
    if (&route.to != &receiver_ && &route.from != &receiver_) return;
    const Member& sender = &route.to == &receiver_ ? route.from : route.to;
    Endpoint& out = &route.to == &receiver_ ? route.out : route.in;
    if (unsettled_ != &out) settle();
    unsettled_ = &out;

    Transfer& call = program_.transfer(program_.some_size(), program_.some_layout());
    Buffer& buffer = call.buffer;
    const ucp_tag_t tag = (sends_.size() << 8) | program_.below(subject_bits + 1);
    const bool synchronous = program_.one_in(4);
    sends_.push_back({&call, synchronous});
    const std::size_t form = program_.below(5);
    if (form == 0 && !synchronous) {
      call.supplied(*sender.context);
      call.start(ucp_tag_send_nbr(out, buffer.address(), buffer.count(), buffer.type(), tag, call.storage()));
    } else if (form == 1) {
      const auto function = synchronous ? ucp_tag_send_sync_nb : ucp_tag_send_nb;
      call.start(function(out, buffer.address(), buffer.count(), buffer.type(), tag, call.on_send()));
    } else {
      const auto function = synchronous ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx;
      call.start(function(out, buffer.address(), buffer.count(), tag, program_.vary(call, sender).sending()));
    }
    program_.maybe_let_go(call);
  }

  const ucp_request_param_t* options(Transfer& call) {
    if (on_ucx()) call.deferred();  // 1.13 tells nothing of a message that it receives at once
    return program_.vary(call, receiver_).receiving();
  }

  void receive() {
    const auto [tag, mask] = some_pattern();
    const std::size_t room = program_.one_in(4) ? 0 : program_.one_in(4) ? 600 * 1024 : 20 * 1024;
    Transfer& call = program_.transfer(room + program_.some_size(), program_.some_layout());
    Buffer& buffer = call.buffer;
    ucp_worker_h worker = receiver_.worker;
    const std::size_t form = program_.below(5);
    if (form == 0) {
      call.supplied(*receiver_.context);
      // As Open MPI does, this asks the request whatever the call returns.
      ucp_tag_recv_nbr(worker, buffer.address(), buffer.count(), buffer.type(), tag, mask, call.storage());
      call.start(call.storage());
    } else if (form == 1) {
      call.start(
          ucp_tag_recv_nb(worker, buffer.address(), buffer.count(), buffer.type(), tag, mask, call.on_receive()));
    } else {
      call.start(ucp_tag_recv_nbx(worker, buffer.address(), buffer.count(), tag, mask, options(call)));
    }
    receives_.push_back({&call, form == 0});
  }

  bool probe(Pattern pattern, bool claim) {
    settle();
    ucp_tag_recv_info_t info{};
    ucp_tag_message_h message = ucp_tag_probe_nb(receiver_.worker, pattern.tag, pattern.mask, claim ? 1 : 0, &info);
    if (message == nullptr) {
      program_.print("a probe finds nothing");
      return false;
    }
    program_.print("a probe finds tag " + std::to_string(info.sender_tag) + " of " + std::to_string(info.length));
    const Send& send = sends_.at(info.sender_tag >> 8);
    if (send.synchronous && !send.transfer->freed && send.transfer->done()) program_.print("its send ended too early");
    if (claim && program_.one_in(2)) {
      receive_claimed(message, info.length);
    } else if (claim) {
      claims_.emplace_back(message, info.length);
    }
    return true;
  }

  void receive_claimed(ucp_tag_message_h message, std::size_t length) {
    Transfer& call =
        program_.transfer(program_.one_in(6) ? length / 2 : length + program_.below(2), program_.some_layout());
    Buffer& buffer = call.buffer;
    ucp_worker_h worker = receiver_.worker;
    if (program_.one_in(3)) {
      call.start(
          ucp_tag_msg_recv_nb(worker, buffer.address(), buffer.count(), buffer.type(), message, call.on_receive()));
    } else {
      call.start(ucp_tag_msg_recv_nbx(worker, buffer.address(), buffer.count(), message, options(call)));
    }
    receives_.push_back({&call, false});
  }

  void cancel(const Receive& receive) {
    settle();
    if (!receive.transfer->done()) ucp_request_cancel(receiver_.worker, receive.transfer->request());
  }

  void report(const Receive& receive) {
    Transfer& call = *receive.transfer;
    program_.report("receive into " + std::to_string(call.size), call);
    if (call.status != UCS_OK) return;
    if (receive.polled) require(ucp_tag_recv_request_test(call.request(), &call.info), "ucp_tag_recv_request_test");
    program_.print("  tag " + std::to_string(call.info.sender_tag) + " of " + std::to_string(call.info.length) +
                   " in " + checksum(call.buffer.contents()));
  }

  Program& program_;
  Member& receiver_;
  Endpoint* unsettled_ = nullptr;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
  std::vector<std::pair<ucp_tag_message_h, std::size_t>> claims_;
};

}  // namespace

void play_tags(Program& program) { Tags(program).play(); }

}  // namespace weft::test::ucx
