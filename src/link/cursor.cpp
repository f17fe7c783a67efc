// Implements Cursor.
#include "link/cursor.hpp"

namespace weft {

Cursor::Cursor(std::span<const iovec> pieces) : next_(pieces.data()) {
  for (const iovec& piece : pieces) left_ += piece.iov_len;
  advance(0);
}

void Cursor::advance(std::size_t size) {
  while (size >= run_ && left_ > run_) {
    size -= run_;
    left_ -= run_;
    at_ = static_cast<std::byte*>(next_->iov_base);
    run_ = next_->iov_len;
    ++next_;
  }
  step(size);
}

void Cursor::gather(std::byte* to, std::size_t size) {
  while (size > 0) {
    const std::size_t part = std::min(size, run_);
    std::memcpy(to, at_, part);
    advance(part);
    to += part;
    size -= part;
  }
}

void Cursor::scatter(const std::byte* from, std::size_t size) {
  while (size > 0) {
    const std::size_t part = std::min(size, run_);
    std::memcpy(at_, from, part);
    advance(part);
    from += part;
    size -= part;
  }
}

Cursor::Window Cursor::window(std::span<iovec> pieces, std::size_t size) const {
  Cursor rest = *this;
  rest.limit(size);
  Window window;
  while (rest.left() > 0 && window.count < pieces.size()) {
    const Span bytes = rest.run();
    pieces[window.count++] = {bytes.data(), bytes.size()};
    window.size += bytes.size();
    rest.advance(bytes.size());
  }
  return window;
}

}  // namespace weft
