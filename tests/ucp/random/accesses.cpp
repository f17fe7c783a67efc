// Puts, gets and atomics, in rounds that a fence or a flush separates. Within a round they touch different bytes.
#include <cstring>

#include "ucp/random/program.hpp"

namespace weft::test::ucx {
namespace {

class Accesses {
 public:
  explicit Accesses(Program& program)
      : program_(program),
        route_(program.some_route()),
        size_(8 * (100 + program.below(program.one_in(3) ? 100'000 : 1000))),
        storage_(program.one_in(2) ? size_ : 0),
        memory_(*route_.to.context, storage_.empty() ? allocation(size_) : mapping(storage_)),
        bytes_(storage_.empty() ? memory_.bytes().first(size_) : storage_),
        key_(route_.out, memory_.packed_key()) {
    // The words start as zeros, so that compare-and-swap often finds what it expects.
    Data start(size_);
    fill(std::span(start).subspan(word_room), program.draw());
    poke(route_.to.worker, bytes_, start);
  }

  void play() {
    program_.print(storage_.empty() ? "accesses to allocated memory" : "accesses to mapped memory");
    for (std::size_t rounds = 1 + program_.below(6); rounds > 0; --rounds) {
      for (std::size_t word = 0; word < word_room; word += 8) {
        if (program_.one_in(2) && !route_.from_listener) atomic(word);  // there UCX 1.22 finds no protocol
      }
      for (std::size_t at = word_room + program_.below(9), count = program_.below(6); count > 0; --count) {
        const std::size_t size = std::min(program_.some_size(), size_ - at);
        program_.one_in(2) ? put(at, size) : get(at, size);
        at += size;
        program_.maybe_progress();
      }
      if (rounds > 1 && program_.one_in(2)) {
        require(ucp_worker_fence(route_.from.worker), "ucp_worker_fence");
      } else {
        flush();
      }
    }
  }

 private:
  static constexpr std::size_t word_room = 32;  // the bytes at the start that atomics use

  struct Pending {
    std::string what;
    Transfer* transfer;
    bool has_result;
  };

  std::uint64_t address(std::size_t offset) const { return reinterpret_cast<std::uint64_t>(bytes_.data()) + offset; }

  // Only a flush observes a call that has no request.
  static ucs_status_t accepted(ucs_status_t status) { return status == UCS_INPROGRESS ? UCS_OK : status; }

  // UCX takes only bytes for these, and gives no request for none.
  const ucp_request_param_t* options(Transfer& call) {
    return call.size == 0 ? call.sending() : program_.vary(call, route_.from).sending();
  }

  void put(std::size_t offset, std::size_t size) {
    Transfer& call = program_.transfer(size, Layout::bytes);
    const void* const from = call.buffer.address();
    switch (program_.below(4)) {
      case 0: call.start(accepted(ucp_put_nbi(route_.out, from, size, address(offset), key_))); break;
      case 1: call.start(ucp_put_nb(route_.out, from, size, address(offset), key_, call.on_send())); break;
      default: call.start(ucp_put_nbx(route_.out, from, size, address(offset), key_, options(call)));
    }
    program_.maybe_let_go(call);
    pending_.push_back({"put of " + std::to_string(size), &call, false});
  }

  void get(std::size_t offset, std::size_t size) {
    Transfer& call = program_.transfer(size, Layout::bytes);
    void* const into = call.buffer.address();
    switch (program_.below(4)) {
      case 0: call.start(accepted(ucp_get_nbi(route_.out, into, size, address(offset), key_))); break;
      case 1: call.start(ucp_get_nb(route_.out, into, size, address(offset), key_, call.on_send())); break;
      default: call.start(ucp_get_nbx(route_.out, into, size, address(offset), key_, options(call)));
    }
    program_.maybe_let_go(call);
    pending_.push_back({"get", &call, true});
  }

  std::uint64_t some_operand() { return program_.one_in(4) ? program_.draw() : program_.below(3); }

  void atomic(std::size_t word) {
    const std::size_t width = program_.one_in(2) ? 4 : 8;
    const std::uint64_t at = address(word + (width == 4 ? 4 * program_.below(2) : 0));
    const std::uint64_t operand = some_operand() >> (program_.one_in(2) ? 0 : 32);
    const std::uint64_t replacement = some_operand();
    Transfer& call = program_.transfer(width, Layout::bytes);
    void* const result = call.buffer.address();
    std::memcpy(result, &replacement, width);

    const std::size_t form = program_.below(4);
    const std::size_t code = program_.below(form == 0 ? int{UCP_ATOMIC_POST_OP_LAST} : int{UCP_ATOMIC_OP_LAST});
    if (form == 0) {
      call.start(
          accepted(ucp_atomic_post(route_.out, static_cast<ucp_atomic_post_op_t>(code), operand, width, at, key_)));
    } else if (form == 1) {
      call.start(ucp_atomic_fetch_nb(route_.out, static_cast<ucp_atomic_fetch_op_t>(code), operand, result, width, at,
                                     key_, call.on_send()));
    } else {
      const bool fetches = code == UCP_ATOMIC_OP_SWAP || code == UCP_ATOMIC_OP_CSWAP || program_.one_in(2);
      const bool plain = !fetches && on_ucx();  // it frees the request of such a call by itself
      if (fetches) call.reply_to(result);
      program_.vary(call, route_.from, plain).type(ucp_dt_make_contig(width));
      const std::uint64_t& lasting = operands_.emplace_back(operand);
      call.start(ucp_atomic_op_nbx(route_.out, static_cast<ucp_atomic_op_t>(code), &lasting, 1, at, key_,
                                   plain ? call.silent() : call.sending()));
    }
    pending_.push_back({"atomic " + std::to_string(code) + " in form " + std::to_string(form), &call, true});
  }

  void flush() {
    Transfer& call = program_.transfer(0, Layout::bytes);
    switch (program_.below(4)) {
      case 0: call.start(ucp_ep_flush_nb(route_.out, 0, call.on_send())); break;
      case 1: call.start(ucp_ep_flush_nbx(route_.out, call.sending())); break;
      case 2: call.start(ucp_worker_flush_nb(route_.from.worker, 0, call.on_send())); break;
      default: call.start(ucp_worker_flush_nbx(route_.from.worker, call.sending()));
    }
    program_.report("flush", call);
    program_.print("  leaves " + checksum(peek(route_.to.worker, bytes_)));
    // The results must be there before any more progress.
    for (Pending& access : pending_) {
      if (access.has_result) access.what += " with " + checksum(access.transfer->buffer.contents());
    }
    for (const Pending& access : pending_) program_.report("  " + access.what, *access.transfer);
    pending_.clear();
  }

  Program& program_;
  Route route_;
  std::size_t size_;
  Data storage_;  // empty if the memory is allocated
  Memory memory_;
  std::span<std::byte> bytes_;
  Key key_;
  std::deque<std::uint64_t> operands_;
  std::vector<Pending> pending_;
};

}  // namespace

void play_accesses(Program& program) { Accesses(program).play(); }

}  // namespace weft::test::ucx
