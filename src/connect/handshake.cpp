#include "connect/handshake.hpp"

#include <fmt/format.h>

#include <array>

#include "base/text.hpp"
#include "connect/address.hpp"

namespace weft {
namespace {

// A message is one TLS record.
constexpr std::size_t max_message_size = 16 * 1024;
constexpr std::size_t max_offered_fds = 4;

std::string versions(const Hello& hello) {
  if (hello.oldest_version == hello.newest_version) return fmt::format("wire version {}", hello.newest_version);
  return fmt::format("wire versions {} to {}", hello.oldest_version, hello.newest_version);
}

[[noreturn]] void fail_socket(int error) {
  if (error == 0 || error == ECONNRESET || error == EPIPE) {
    fail(Errc::unreachable,
         "it hung up during the handshake: it has ended, stopped listening, or run out of descriptors");
  }
  fail(error == EMFILE ? Errc::out_of_resources : Errc::unreachable, "{}", errno_text(error));
}

}  // namespace

Buffer Hello::encode() const {
  Writer writer;
  writer.put(oldest_version).put(newest_version).put(worker).text(process).put<std::uint8_t>(encrypt ? 1 : 0);
  writer.text(fmt::to_string(fmt::join(links, ","))).put<std::uint8_t>(listens_everywhere ? 1 : 0).put(port);
  write_candidates(writer, candidates);
  return writer.take();
}

Hello Hello::decode(ConstSpan bytes, const Hello& ours) {
  Reader reader(bytes);
  Hello hello;
  hello.oldest_version = reader.get<std::uint16_t>();
  hello.newest_version = reader.get<std::uint16_t>();
  if (hello.oldest_version > ours.newest_version || hello.newest_version < ours.oldest_version) {
    fail(Errc::unreachable, "it speaks {}, and this end {}; upgrade the older Weft", versions(hello), versions(ours));
  }
  hello.worker = reader.get<std::uint64_t>();
  hello.process = reader.text();
  hello.encrypt = reader.get<std::uint8_t>() != 0;
  hello.links = split(reader.text(), ",");
  hello.listens_everywhere = reader.get<std::uint8_t>() != 0;
  hello.port = reader.get<std::uint16_t>();
  hello.candidates = read_candidates(reader, hello.port);
  if (hello.worker == 0) fail(Errc::peer_failed, "its greeting names no worker");
  if (hello.encrypt != ours.encrypt) {
    fail(Errc::access_denied, "{} requires encryption and {} does not; set WEFT_ENCRYPT alike on both",
         ours.encrypt ? "this end" : "it", ours.encrypt ? "it" : "this end");
  }
  return hello;
}

std::string Hello::name() const { return fmt::format("worker {:016x} ({})", worker, process); }

std::string tls_identity(std::uint64_t worker) { return fmt::format("weft-{:016x}", worker); }

Handshake::Handshake(Reactor& reactor, Fd socket, Path path, std::unique_ptr<Tls> tls, const Hello& ours,
                     std::function<void()> on_ready)
    : socket_(std::move(socket)), path_(path), tls_(std::move(tls)), ours_(ours) {
  if (path == Path::local && !same_user(socket_.get())) fail(Errc::unreachable, "it runs as another user");
  watch_.emplace(reactor, socket_.get(), EPOLLIN | EPOLLOUT,
                 [on_ready = std::move(on_ready)](std::uint32_t) { on_ready(); });
}

std::optional<Handshake::Message> Handshake::next() {
  // A proper handshake has a handful of records. The watch calls again if a peer sends more.
  for (int records = 0; records < 16; ++records) {
    if (!proved_) {
      try {
        proved_ = tls_->handshake();
      } catch (const Error&) {
        send_with_fds(socket_.get(), tls_->output(), {});  // the alert tells the other end why
        throw;
      }
      if (proved_) {
        send(Type::hello, ours_.encode());
      } else {
        write({});
      }
    }
    if (proved_) {
      std::array<std::byte, max_message_size> plain;
      if (const std::size_t size = tls_->read(plain); size != 0) {
        Message message{
            static_cast<Type>(plain[0]), {plain.begin() + 1, plain.begin() + size}, std::exchange(fds_, {})};
        if (theirs_) return message;
        if (message.type != Type::hello) fail(Errc::peer_failed, "it did not begin with a greeting");
        theirs_ = Hello::decode(message.body, ours_);
      }
    }
    if (!read_record()) break;
  }
  return std::nullopt;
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
    if (sent < 0 && errno == EAGAIN && !connected_) return;
    if (sent < 0) fail_socket(errno);
    // The ends take turns, so a socket's buffer fills only if the other end does not keep to that.
    if (static_cast<std::size_t>(sent) != output.size()) fail(Errc::peer_failed, "it does not read the handshake");
    tls_->sent(output.size());
  }
  connected_ = true;
  watch_->set(EPOLLIN);
}

HandshakeInfo Handshake::info(bool dialled) const {
  return {dialled, ours_.encrypt, SocketAddress::local_end(socket_.get()), SocketAddress::remote_end(socket_.get()),
          tls_.get()};
}

ControlSocket Handshake::release() {
  watch_.reset();
  if (!ours_.encrypt || path_ == Path::local) tls_.reset();
  return {std::move(socket_), std::move(tls_)};
}

}  // namespace weft
