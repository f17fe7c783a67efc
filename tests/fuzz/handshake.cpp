// The handshake, against a real worker on loopback, as its dialler or as the listener that it has dialled.
#include "connect/handshake.hpp"

#include <sys/socket.h>

#include <thread>

#include "core/front.hpp"
#include "fuzz/targets.hpp"

namespace weft::fuzz {
namespace {

// One worker serves all inputs, so that it also shows what piles up.
front::Worker worker() {
  static const front::Owned<front::Worker> opened = [] {
    const Options options{
        .listen = "127.0.0.1:0", .links = "shm,tcp,udp", .peer_timeout = 1s, .settings = {{"log", "off"}}};
    const front::Owned context(front::Context::open(options, *front::Owned(front::Registry::open(true))));
    return front::Owned(context->open_worker({.conversations = true}));
  }();
  return *opened;
}

// The listener runs on the keeper's thread, which gets the core in between.
void let_it_answer() {
  for (int turns = 0; turns < 2; ++turns) {
    std::this_thread::yield();
    core::object(worker()).reactor().sleep().request_attention();
    worker().progress();
  }
}

class FarEnd {
 public:
  FarEnd(Fd socket, std::unique_ptr<Tls> tls) : socket_(std::move(socket)), tls_(std::move(tls)) {
    const linger reset{1, 0};  // so that ports are not used up
    setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  }

  void prove() {
    for (const Time limit = after(10s); !tls_->handshake(); exchange()) {
      require(Clock::now() < limit, "the worker still admits a proper peer");
    }
    exchange();
  }
  void say(ConstSpan message) {
    tls_->write(message);
    exchange();
  }
  void say_in_clear(ConstSpan bytes) const {
    send_with_fds(socket_.get(), bytes, {});
    let_it_answer();
  }

 private:
  void exchange() {
    const ssize_t sent = send_with_fds(socket_.get(), tls_->output(), {});
    tls_->sent(std::max<ssize_t>(sent, 0));
    let_it_answer();
    std::array<std::byte, 4096> answer;
    const ssize_t got = recv(socket_.get(), answer.data(), answer.size(), 0);
    if (got > 0) tls_->feed(std::span(answer).first(got));
  }

  Fd socket_;
  std::unique_ptr<Tls> tls_;
};

Fd await_dialler(int listener) {
  for (const Time limit = after(10s);; let_it_answer()) {
    if (Fd socket([&] { return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK); }); socket) return socket;
    require(Clock::now() < limit, "the worker dials");
  }
}

}  // namespace

// The first byte has flags: 1, the worker dials; 2, over a Unix socket; 4, the pieces that follow are not encrypted.
void handshake(ConstSpan bytes) {
  Input input(bytes);
  const std::uint8_t flags = input.byte();
  const Contact& own = worker().contact();
  std::optional<FarEnd> far;
  front::Peer dialled;
  if ((flags & 1) != 0) {
    static const Fd listener = listen_tcp(own.candidates[0].with_port(0), false);
    // The worker may have dialled again when the last input hung up.
    while (Fd([] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK); })) continue;
    dialled = worker().first_endpoint().connect(Contact::at(SocketAddress::local_end(listener.get())));
    require(!dialled.send({.options = {.copy = true}}, {}).request, "a copied send is done at once");
    const auto key = [](std::string_view) { return Tls::derive_key(Token{}, ""); };
    far.emplace(await_dialler(listener.get()), std::make_unique<Tls>(key));
  } else {
    far.emplace((flags & 2) != 0 ? dial_unix(unix_name(own.worker)) : dial_tcp(own.candidates[0]),
                std::make_unique<Tls>(tls_identity(own.worker), Tls::derive_key(own.token, "")));
  }
  if ((flags & 4) == 0) far->prove();
  while (!input.empty()) {
    const Buffer piece = input.piece();
    if (!piece.empty()) (flags & 4) != 0 ? far->say_in_clear(piece) : far->say(piece);
  }
  far.reset();
  let_it_answer();
  if (dialled) dialled.abort();
}

}  // namespace weft::fuzz
