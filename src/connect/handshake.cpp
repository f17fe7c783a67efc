// Implements Handshake.
#include "connect/handshake.hpp"

#include <fmt/format.h>

#include <array>

namespace weft {
namespace {

// A message is one TLS record.
constexpr std::size_t max_message_size = 16 * 1024;
constexpr std::size_t max_offered_fds = 4;
// For one call. A proper handshake has a handful, and the watch calls again if a peer sends more.
constexpr int max_records = 16;

}  // namespace

std::string tls_identity(std::uint64_t worker) { return fmt::format("weft-{:016x}", worker); }

std::string joining_identity(std::uint64_t worker) { return tls_identity(worker) + "-join"; }

Handshake::Handshake(Fd socket, Path path, std::unique_ptr<Tls> tls)
    : socket_(std::move(socket)), path_(path), tls_(std::move(tls)) {
  if (path == Path::local && !same_user(socket_.get())) fail(Errc::unreachable, "it runs as another user");
}

// The first call comes as soon as the socket is connected, since it is then writable.
void Handshake::watch(Reactor& reactor, Reactor::Handler on_ready) {
  watch_.emplace(reactor, socket_.get(), EPOLLIN | EPOLLOUT, std::move(on_ready));
}

bool Handshake::prove() {
  for (int records = 0; !proved_ && records < max_records; ++records) {
    try {
      proved_ = tls_->handshake();
    } catch (const Error& error) {
      hung_up_ = error.code() == Errc::unreachable;
      send_with_fds(socket_.get(), tls_->output(), {});  // the alert tells the other end why
      throw;
    }
    if (proved_) break;  // the last record of TLS leaves with the hello
    write({});
    if (!read_record()) break;
  }
  return proved_;
}

std::optional<Handshake::Message> Handshake::next() {
  if (!prove()) return std::nullopt;
  if (!std::exchange(said_hello_, true)) send(Type::hello, ours_->encode());
  for (int records = 0; records < max_records; ++records) {
    std::array<std::byte, max_message_size> plain;
    if (const std::size_t size = tls_->read(plain); size != 0) {
      Message message{static_cast<Type>(plain[0]), {plain.begin() + 1, plain.begin() + size}, std::exchange(fds_, {})};
      if (theirs_) return message;
      if (message.type == Type::decline) fail(Errc::unreachable, "{}", Reader(message.body).text());
      if (message.type != Type::hello) fail(Errc::peer_failed, "it did not begin with a greeting");
      theirs_ = Hello::decode(message.body, *ours_);
    }
    if (!read_record()) break;
  }
  return std::nullopt;
}

void Handshake::fail_socket(int error) {
  hung_up_ = error == 0 || error == ECONNRESET || error == ECONNABORTED || error == EPIPE;
  if (hung_up_) {
    fail(Errc::unreachable,
         "it hung up during the handshake: it has ended, stopped listening, or run out of descriptors or memory");
  }
  fail(error == EMFILE ? Errc::out_of_resources : Errc::unreachable, "{}", errno_text(error));
}

// ICMP that comes while connect() still holds the socket does not end the attempt, but keeps epoll reporting it.
void Handshake::check_connecting() {
  int error = 0;
  socklen_t size = sizeof error;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 && error != 0) fail_socket(error);
}

// Gives TLS one more record, if all of it has come.
bool Handshake::read_record() {
  while (true) {
    const std::size_t have = record_.size();
    const std::size_t need = Tls::record_header + (have < Tls::record_header ? 0 : Tls::record_body(record_));
    if (have == need) break;
    record_.resize(need);
    const ssize_t got = receive_with_fds(socket_.get(), Span(record_).subspan(have), fds_);
    if (got == 0 || (got < 0 && errno != EAGAIN)) fail_socket(got == 0 ? 0 : errno);
    if (fds_.size() > max_offered_fds) fail(Errc::peer_failed, "it sends descriptors that nobody asked for");
    record_.resize(have + static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    if (got < 0) return false;
  }
  tls_->feed(std::exchange(record_, {}));
  heard_ = true;
  return true;
}

void Handshake::send(Type type, ConstSpan body, std::span<const Fd> fds) {
  if (body.size() >= max_message_size) fail(Errc::too_large, "a handshake message of {} bytes", body.size());
  tls_->write(Writer().put(type).raw(body).take());
  write(fds);
}

void Handshake::write(std::span<const Fd> fds) {
  if (const ConstSpan output = tls_->output(); !output.empty()) {
    std::vector<int> numbers;
    for (const Fd& fd : fds) numbers.push_back(fd.get());
    const ssize_t sent = send_with_fds(socket_.get(), output, numbers);
    if (sent < 0 && errno == EAGAIN && !connected_) return check_connecting();
    if (sent < 0) fail_socket(errno);
    // The ends take turns, so a socket's buffer fills only if the other end does not keep to that.
    if (static_cast<std::size_t>(sent) != output.size()) fail(Errc::peer_failed, "it does not read the handshake");
    tls_->sent(output.size());
  }
  connected_ = true;
  watch_->set(EPOLLIN);
}

HandshakeInfo Handshake::info(bool dialled) const {
  if (path_ == Path::local) return {dialled, ours_->encrypt, {}, {}, tls_.get()};
  return {dialled, ours_->encrypt, SocketAddress::local_end(socket_.get()), SocketAddress::remote_end(socket_.get()),
          tls_.get()};
}

ControlSocket Handshake::release() {
  watch_.reset();
  if (!ours_->encrypt || path_ == Path::local) tls_.reset();
  return {std::move(socket_), std::move(tls_)};
}

}  // namespace weft
