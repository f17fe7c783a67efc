// The page that the socket library shares with its peer. The fuzzer is that peer, and also chooses this end's calls.
#include <memory>

#include "fuzz/targets.hpp"
#include "sockets/inbound.hpp"
#include "sockets/outbound.hpp"

namespace weft::fuzz {
namespace {

using sockets::Cursor;
using sockets::Inbound;
using sockets::Page;

class PageUnderFire {
 public:
  explicit PageUnderFire(ConstSpan bytes) : input_(bytes) {}

  void run() {
    while (!input_.empty()) {
      switch (input_.byte() % 8) {
        case 0: scribble(); break;
        case 1: look(); break;
        case 2: hold_or_release(); break;
        case 3: open(); break;
        case 4:
        case 5: take(); break;
        default: push();
      }
    }
  }

 private:
  // Small, or near a multiple of a quarter of the ring.
  std::size_t any_size() {
    const std::size_t quarters = input_.byte() % 16 / 10 * (input_.byte() % 6);
    return quarters * (sockets::ring_size / 4 - 100) + input_.byte();
  }

  void scribble() {
    const std::array fields{&page_->gate, &page_->consumed, &page_->tcp_read};
    std::atomic<std::uint64_t>& field = *fields[input_.byte() % fields.size()];
    const auto step = static_cast<std::uint64_t>(input_.byte() - 128);
    field += step << input_.byte() % 64;
    is_honest_ = false;
  }

  void look() {
    const Inbound::Unread unread = in_.unread();
    require(unread.size <= sockets::ring_size, "no more is unread than the ring holds");
    require(!is_honest_ || unread.end() == written_, "an honest ring holds what was written");
    in_.promise(unread);
    promised_ = unread.end();
  }

  void hold_or_release() {
    (is_held_ = !is_held_) ? in_.hold() : in_.release();
    require(!is_held_ || !in_.gate().is_open(), "a hold shuts the gate");
  }

  void open() {
    const std::optional<sockets::Gate> seen = in_.unheld();
    require(!seen || !is_held_, "a held gate is not opened");
    if (seen) in_.open(*seen);
  }

  // Each piece is a block of its own, so that a sanitizer sees its end.
  void take() {
    const auto how = static_cast<Inbound::Take>(input_.byte() % 3);
    std::array blocks{Buffer(any_size()), Buffer(any_size())};
    const std::array pieces{iovec{blocks[0].data(), blocks[0].size()}, iovec{blocks[1].data(), blocks[1].size()}};
    Cursor into(pieces.data(), pieces.size());
    const std::uint64_t head = reader_.head;
    const bool is_due = head < promised_ && into.left() != 0;
    in_.take(into, how);
    require(!is_due || into.done() != 0 || in_.health() == Inbound::Health::corrupt,
            "a promise is kept, or seen broken");
    require(reader_.head == head + (how == Inbound::Take::peek ? 0 : into.done()), "the head moves by what was taken");
    if (!is_honest_ || how == Inbound::Take::discard) return;
    for (std::size_t at = 0; at < into.done(); at += 1 + at / 64) {
      const std::byte got = at < blocks[0].size() ? blocks[0][at] : blocks[1][at - blocks[0].size()];
      require(got == byte_at(head + at), "an honest ring keeps its bytes");
    }
  }

  void push() {
    static const Buffer pattern = [] {
      Buffer bytes(sockets::largest_piece + period);
      for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = byte_at(at);
      return bytes;
    }();
    const std::size_t size = std::min(any_size(), sockets::largest_piece);
    const iovec piece{const_cast<std::byte*>(&pattern[written_ % period]), size};
    Cursor from(&piece, 1);
    const bool is_taken = sockets::Outbound(*page_, writer_).push(from, size, tcp_written_) == sockets::Verdict::taken;
    require(from.done() == (is_taken ? size : 0), "a piece is taken whole or not at all");
    require(!is_honest_ || !is_taken || !is_held_, "nothing passes a shut gate");
    written_ += from.done();
  }

  static constexpr std::size_t period = 251;
  static std::byte byte_at(std::uint64_t position) { return static_cast<std::byte>(position % period); }

  Input input_;
  std::unique_ptr<Page> page_ = std::make_unique<Page>();
  Inbound::State reader_{};
  sockets::Outbound::State writer_{};
  Inbound in_{*page_, reader_};
  std::atomic<std::uint64_t> tcp_written_ = 0;
  std::uint64_t written_ = 0;
  std::uint64_t promised_ = 0;
  bool is_held_ = false;
  bool is_honest_ = true;
};

}  // namespace

void socket_page(ConstSpan bytes) { PageUnderFire(bytes).run(); }

}  // namespace weft::fuzz
