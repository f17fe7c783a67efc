// Implements Talker and introduce().
#include "datagram/talker.hpp"

#include <fmt/core.h>

#include <boost/container_hash/hash.hpp>

#include "support/data.hpp"

namespace weft::test {
namespace {

std::size_t name_of(const Script& script, std::size_t index) {
  std::size_t name = script.seed;
  boost::hash_combine(name, index);
  return name;
}

// Half are tiny.
std::size_t size_of(const Script& script, std::size_t index) {
  const std::size_t name = name_of(script, index);
  return 1 + (name >> 8) % (name % 2 == 0 ? std::min<std::size_t>(40, script.max_size) : script.max_size);
}

struct Handshake {
  Handshake() {
    const auto pass = [](Tls& from, Tls& to) {
      from.handshake();
      to.feed(from.output());
      from.sent(from.output().size());
    };
    for (int flight = 0; flight < 3; ++flight) {
      pass(dialler, acceptor);
      pass(acceptor, dialler);
    }
  }

  Tls dialler{"test", Tls::Key{}};
  Tls acceptor{[](std::string_view) { return Tls::Key{}; }};
};

}  // namespace

void Talker::talk() {
  for (; !said_all() && !closed; ++said_) {
    const std::size_t size = size_of(says_, said_);
    const std::size_t name = name_of(says_, said_);
    if (size <= max_frame) {
      std::byte* const room = channel->reserve(size);
      if (room == nullptr) return;
      fill({room, size}, name);
      channel->commit(size, name % 3 == 0 ? Push::later : Push::first);
      continue;
    }
    if (source_.left() == 0) {
      out_ = pattern(size, name);
      source_ = Cursor(out_.data(), size);
    }
    while (source_.left() != 0) {
      if (channel->write_bulk(static_cast<StreamId>(said_), source_) != BulkResult::moved) break;
    }
    channel->flush();
    if (source_.left() != 0) return;
  }
}

void Talker::check(ConstSpan message) {
  const bool right = !closed && heard < hears_.count && message.size() == size_of(hears_, heard) &&
                     has_pattern(message, name_of(hears_, heard));
  if (!right && wrong.empty())
    wrong = fmt::format("message {}, of {} bytes, is not the one sent", heard, message.size());
  ++heard;
}

bool Talker::wants_more() { return hears_.pause_every == 0 || ++deliveries_ % hears_.pause_every != 0; }

bool Talker::on_frame(ConstSpan frame) {
  bytes_heard += frame.size();
  check(frame);
  return wants_more();
}

Cursor& Talker::bulk_target(StreamId /*stream*/) {
  if (target_.left() == 0) {
    in_.resize(size_of(hears_, heard));
    target_ = Cursor(in_.data(), in_.size());
  }
  return target_;
}

bool Talker::on_bulk(StreamId stream, std::size_t size) {
  bytes_heard += size;
  if (stream != heard && wrong.empty()) wrong = fmt::format("stream {} came in place of {}", stream, heard);
  if (target_.left() == 0) check(in_);
  return wants_more();
}

void Talker::on_closed(std::string_view why) {
  if (closed) wrong = "closed twice";
  closed = why;
}

void introduce(Link& dialler, Talker& near, Link& acceptor, Talker& far, const Rendezvous& rendezvous) {
  const auto info = [&](bool dialled) {
    HandshakeInfo made{
        .dialled = dialled, .encrypt = rendezvous.encrypt, .local = rendezvous.address, .remote = rendezvous.address};
    if (rendezvous.encrypt) {
      static const Handshake handshake;
      made.tls = dialled ? &handshake.dialler : &handshake.acceptor;
    }
    return made;
  };
  near.channel = dialler.open(info(true));
  far.channel = acceptor.open(info(false));
  Offer from_near = near.channel->offer();
  near.channel->accept(far.channel->offer());
  far.channel->accept(std::move(from_near));
}

}  // namespace weft::test
