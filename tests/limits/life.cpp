#include "limits/life.hpp"

#include <fcntl.h>

#include <csignal>
#include <deque>
#include <thread>

#include "support/system.hpp"

namespace weft::test {
namespace {

// The server echoes a tagged message as an active one, and an active one with its `data` as the tag. That is also the
// seed of its bytes.
constexpr Tag echo_tag{1};
constexpr Tag unmatched_tag{2};
constexpr Tag visited_tag{3};
constexpr Tag call_tag{4};
constexpr std::uint64_t first_seed = 100;
constexpr HandlerId echo_handler{1};
constexpr HandlerId visit_handler{2};  // its payload is two keys

constexpr std::size_t biggest = eager_limit + 1000;
constexpr std::size_t word_size = sizeof(std::uint64_t);
constexpr std::size_t region_size = word_size + biggest;

struct Buffers {
  Data out = Data(biggest);
  Data in = Data(biggest);
};

// Each region is used once, so its first word is still 0.
void use_region(Peer peer, const RemoteKey& key, Buffers& buffers, Board& board) {
  for (const std::size_t size : {std::size_t{64}, biggest}) {
    const std::span out = std::span(buffers.out).first(size);
    const std::span in = std::span(buffers.in).first(size);
    fill(out, size);
    peer.put(key, word_size, out).get();
    peer.get(key, word_size, in).get();
    if (!has_pattern(in, size)) board.wrong.set("a get did not give what was put");
  }
  for (const std::uint64_t expected : {0, 5}) {
    std::uint64_t before = 1;
    peer.atomic(AtomicOp::add, key, 0, 5, &before).get();
    if (before != expected) board.wrong.set("an atomic gave the wrong value");
  }
}

class Server {
 public:
  Server(const Life& life, Board& board) : board_(board), worker_(life.options) {
    board.server_keys = {exposed_.key(), allocated_.key()};
    worker_.on_message(echo_handler, [this](const Message& message) { echoes_.push_back(message.claim()); });
    worker_.on_message(visit_handler, [this](const Message& message) { visits_.push_back(message.claim()); });
    board.server_address.set(worker_.address().str());
  }

  void serve_one() {
    const auto take = [](std::deque<Claim>& queue) {
      Claim first = std::move(queue.front());
      queue.pop_front();
      return first;
    };
    if (std::optional<Claim> claim = worker_.claim(echo_tag)) return echo(std::move(*claim), true);
    if (!echoes_.empty()) return echo(take(echoes_), false);
    if (!visits_.empty()) return visit(take(visits_));
    worker_.wait(1ms);
  }

 private:
  void echo(Claim claim, bool as_active) {
    const std::uint64_t seed = claim.info().data.value();
    const Outcome got = std::move(claim).receive(buffers_.in).get();
    const std::span bytes = std::span(buffers_.in).first(got.size);
    if (!has_pattern(bytes, seed)) board_.wrong.set("the server got wrong bytes");
    const SendOptions options{.data = seed, .copy = true};
    (as_active ? got.peer.send_active(echo_handler, {}, bytes, options) : got.peer.send(Tag{seed}, bytes, options))
        .get();
  }

  // The last get is under way when the subject closes its regions.
  void visit(Claim claim) {
    std::array<RemoteKey, 2> keys{};
    const Peer peer = std::move(claim).receive(keys).get().peer;
    try {
      for (const RemoteKey& key : keys) use_region(peer, key, buffers_, board_);
    } catch (const Error&) {
      return peer.abort();  // or the subject would wait for ever
    }
    peer.send(visited_tag, {}).get();
    peer.get(keys[0], word_size, buffers_.in).get();
  }

  Board& board_;
  Buffers buffers_;
  Data memory_ = Data(region_size);
  Worker worker_;
  Region exposed_ = worker_.expose(memory_);
  Region allocated_ = worker_.allocate(region_size);
  std::deque<Claim> echoes_;
  std::deque<Claim> visits_;
};

class Subject {
 public:
  Subject(const Life& life, Board& board) : life_(life), board_(board) {}

  void live() {
    attempt("making the worker", [&] { make_worker(); });
    if (!worker_) return;
    attempt("a small message", [&] { echo_tagged(8); });
    attempt("a middling message", [&] { echo_tagged(40 * kib); });
    attempt("a large message", [&] { echo_tagged(biggest); });
    attempt("a small active message", [&] { echo_active(8); });
    attempt("a large active message", [&] { echo_active(biggest); });
    attempt("being dialled", [&] { await_call(); });
    if (life_.hinder_once_connected) life_.hinder_once_connected();
    attempt("using an exposed region", [&] { use_region(server(), board_.server_keys[0], buffers_, board_); });
    attempt("using an allocated region", [&] { use_region(server(), board_.server_keys[1], buffers_, board_); });
    attempt("lending and closing regions", [&] { lend_regions(); });
    attempt("cancelling", [&] { cancel(); });
    attempt("timing out", [&] { time_out(); });
    attempt("flushing", [&] { flush(); });
    attempt("a peer's death", [&] { outlive_caller(); });
    if (!life_.perseveres) idle();
    attempt("closing", [&] { server().close().get(); });
    if (life_.perseveres) recover();
    attempt("last words", [&] { server().send(unmatched_tag, {}, {.copy = true}).get(); });
    board_.step = "destroying the worker";
    incoming_ = {};
    worker_.reset();
  }

 private:
  template <class Step>
  bool attempt(const char* name, const Step& step) {
    if (!life_.perseveres && !board_.error.get().empty()) return false;
    board_.step = name;
    try {
      step();
      return true;
    } catch (const std::bad_alloc& error) {
      board_.error.set(name, error.what());
    } catch (const Error& error) {
      board_.error.set(name, error.what());
    }
    return false;
  }

  void make_worker() {
    Worker worker(life_.options);
    worker.on_peer([](Peer, std::error_code) {});
    worker.on_message(echo_handler, [this](const Message& message) {
      if (message.data() != seed_) return;  // for a step that has failed
      incoming_ = message.claim().receive(buffers_.in);
      echoed_ = seed_;
    });
    worker_ = std::move(worker);
  }

  Peer server() { return worker_->connect(board_.server_address.get()); }

  std::span<std::byte> next_payload(std::size_t size) {
    incoming_ = {};
    const std::span bytes = std::span(buffers_.out).first(size);
    fill(bytes, ++seed_);
    return bytes;
  }

  void check_echo(const Outcome& got, std::size_t size) {
    if (got.size != size || !has_pattern(std::span(buffers_.in).first(size), seed_)) board_.wrong.set("a wrong echo");
  }

  // Nothing here has a time limit of its own: a peer that fails must end the wait.
  template <class Condition>
  void await(Peer peer, const Condition& condition) {
    Request alive = worker_->receive(unmatched_tag, {}, {.from = peer});
    while (!condition()) {
      if (alive.done()) alive.get();
      worker_->wait(10ms);
    }
  }

  void echo_tagged(std::size_t size) {
    const Peer peer = server();
    const std::span payload = next_payload(size);
    peer.send(echo_tag, payload, {.data = seed_}).get();
    await(peer, [&] { return echoed_ == seed_; });
    check_echo(incoming_.get(), size);
    board_.link.set(peer.link());
  }

  // The echo is unexpected.
  void echo_active(std::size_t size) {
    const Peer peer = server();
    const std::span payload = next_payload(size);
    peer.send_active(echo_handler, bytes_of(size), payload, {.until = Until::delivered, .data = seed_}).get();
    worker_->arrival(Tag{seed_}, {.from = peer}).get();
    check_echo(worker_->receive(Tag{seed_}, buffers_.in, {.from = peer}).get(), size);
  }

  // The keeper admits the caller, and holds its message.
  void await_call() {
    board_.subject_address.set(worker_->address().str());
    while (!board_.called) std::this_thread::sleep_for(1ms);
    if (!board_.call_error.get().empty()) return board_.error.set("the caller", board_.call_error.get());
    Request call = worker_->receive(call_tag, {});
    if (!call.done()) return board_.wrong.set("a message that was reported as delivered is not there");
    caller_ = call.get().peer;
  }

  void lend_regions() {
    const Peer peer = server();
    const Region exposed = worker_->expose(memory_);
    const Region allocated = worker_->allocate(region_size);
    const std::array keys{exposed.key(), allocated.key()};
    peer.send_active(visit_handler, {}, keys).get();
    worker_->receive(visited_tag, {}, {.from = peer}).get();
    for (const Region* const region : {&exposed, &allocated}) {
      if (!has_pattern(region->bytes().subspan(word_size), biggest)) board_.wrong.set("a put did not land");
    }
    worker_->progress();
  }

  void expect(Errc error, Request request) {
    if (request.wait().error == error) return;
    request.get();
    board_.wrong.set("what could only fail has succeeded");
  }

  void cancel() {
    const Peer peer = server();
    std::array requests{peer.send(unmatched_tag, buffers_.out), worker_->receive(unmatched_tag, buffers_.in)};
    peer.flush().get();
    for (Request& request : requests) request.cancel();
    for (Request& request : requests) expect(Errc::cancelled, std::move(request));
  }

  void time_out() {
    expect(Errc::timed_out, server().send(unmatched_tag, buffers_.out).timeout(1ms));
    expect(Errc::timed_out, worker_->receive(unmatched_tag, {}).timeout(1ms));
  }

  void flush() {
    const Peer peer = server();
    peer.send(unmatched_tag, std::span(buffers_.out).first(20 * kib), {.copy = true}).detach();
    peer.fence();
    peer.send(unmatched_tag, {}).then([](const Outcome&) {});
    worker_->flush().get();
  }

  // A datagram link learns of it from the closed port.
  void outlive_caller() {
    if (caller_.id() == 0) return;
    Request waiting = worker_->receive(call_tag, {}, {.from = caller_});
    kill(board_.caller, SIGKILL);
    while (!waiting.done()) {
      caller_.send(unmatched_tag, {}).then([](const Outcome&) {});
      worker_->wait(5ms);
    }
    expect(Errc::peer_failed, std::move(waiting));
  }

  // A connection that the server has given up may fail first.
  void recover() {
    fail_allocations(nullptr);
    const auto deadline = Clock::now() + stretched(5s);
    while (!attempt("recovering", [&] { echo_tagged(8); })) {
      if (Clock::now() < deadline) continue;
      board_.wrong.set("with memory again, it cannot reach the server");
      break;
    }
    fail_allocations(&board_.faults);
  }

  void idle() {
    constexpr Duration time = 40ms;
    board_.step = "being idle";
    const Duration before = cpu_time();
    for (const auto end = Clock::now() + time; Clock::now() < end;) worker_->wait(time);
    if (cpu_time() - before > time * 3 / 4) board_.wrong.set("it is busy while it has nothing to do");
  }

  const Life& life_;
  Board& board_;
  Buffers buffers_;
  Data memory_ = Data(region_size);
  std::uint64_t seed_ = first_seed;
  std::uint64_t echoed_ = 0;
  std::optional<Worker> worker_;
  Request incoming_;
  Peer caller_;
};

// Unlike open_descriptors(), this needs none itself.
int count_descriptors() {
  int count = 0;
  for (int fd = 0; fd < 256; ++fd) count += fcntl(fd, F_GETFD) >= 0 ? 1 : 0;
  return count;
}

}  // namespace

void Note::set(std::string_view first, std::string_view second) {
  if (taken_.exchange(true)) return;
  std::size_t size = 0;
  for (const std::string_view part : {first, second.empty() ? ""sv : ": "sv, second}) {
    size += part.copy(&text_.at(size), text_.size() - 1 - size);
  }
  ready_ = true;
}

void be_server(const Life& life, Board& board) {
  Server server(life, board);
  while (true) thrown([&] { server.serve_one(); });
}

void be_caller(const Life& life, Board& board) {
  while (board.subject_address.get().empty()) std::this_thread::sleep_for(1ms);
  Worker worker(life.options);
  const Peer subject = worker.connect(board.subject_address.get());
  const Thrown error = thrown([&] { subject.send(call_tag, {}, {.until = Until::delivered}).get(); });
  if (error.code) board.call_error.set(error.text);
  board.called = true;
  while (true) worker.wait();
}

void be_subject(const Life& life, Board& board) {
  Subject subject(life, board);
  while (board.server_address.get().empty()) std::this_thread::sleep_for(1ms);
  if (life.hinder_at_start) life.hinder_at_start();
  const int descriptors = count_descriptors();
  const std::int64_t blocks = live_allocations();
  fail_allocations(&board.faults);
  subject.live();
  fail_allocations(nullptr);
  board.blocks_left = live_allocations() - blocks;
  if (count_descriptors() > descriptors) board.wrong.set("it has leaked a descriptor");
}

}  // namespace weft::test
