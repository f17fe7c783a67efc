#include "ucp/buffer.hpp"

#include <algorithm>
#include <cstring>

namespace weft::test::ucx {

Buffer::Buffer(Layout layout, std::size_t size, std::uint64_t seed)
    : layout_(layout == Layout::words && size % 4 != 0 ? Layout::bytes : layout), size_(size) {
  std::size_t left = size;
  if (layout_ == Layout::iov || layout_ == Layout::generic) {
    std::uint64_t digits = (seed + 1) * 0x9e3779b97f4a7c15;
    for (std::uint64_t cuts = digits >> 61; cuts > 0; --cuts, digits /= 7) {
      left -= pieces_.emplace_back(left * (digits % 7) / 11).size();  // some are empty
    }
  }
  pieces_.emplace_back(left);
  for (Data& piece : pieces_) iov_.push_back({piece.data(), piece.size()});
  assign(pattern(size, seed));

  if (layout_ == Layout::words) type_ = ucp_dt_make_contig(4);
  if (layout_ == Layout::iov) type_ = ucp_dt_make_iov();
  if (layout_ != Layout::generic) return;
  static constexpr auto start = [](void* context, auto* buffer, std::size_t count) -> void* {
    Buffer& self = enter(context);
    if (buffer != self.address() || count != self.count()) std::abort();
    ++self.unfinished;
    return context;
  };
  static constexpr ucp_generic_dt_ops_t operations{
      .start_pack = start,
      .start_unpack = start,
      .packed_size = [](void* state) { return enter(state).size_; },
      .pack = [](void* state, std::size_t offset, void* into,
                 std::size_t most) { return enter(state).read(offset, {static_cast<std::byte*>(into), most}); },
      .unpack =
          [](void* state, std::size_t offset, const void* from, std::size_t length) {
            enter(state).on_unpack();
            const bool fits = enter(state).write(offset, {static_cast<const std::byte*>(from), length}) == length;
            return fits ? UCS_OK : UCS_ERR_OUT_OF_RANGE;
          },
      .finish = [](void* state) { --enter(state).unfinished; }};
  require(ucp_dt_create_generic(&operations, this, &type_), "ucp_dt_create_generic");
}

Buffer::~Buffer() { ucp_dt_destroy(type_); }

void* Buffer::address() {
  if (layout_ == Layout::generic) return &pieces_;
  return layout_ == Layout::iov ? iov_.data() : iov_.front().buffer;
}

std::size_t Buffer::count() const {
  if (layout_ == Layout::bytes) return size_;
  return layout_ == Layout::words ? size_ / 4 : iov_.size();
}

Data Buffer::contents() const {
  Data all(size_);
  read(0, all);
  return all;
}

Buffer& Buffer::enter(void* state) {
  Buffer& self = *static_cast<Buffer*>(state);
  if (std::this_thread::get_id() != self.maker_) self.used_by_another_thread = true;
  return self;
}

std::size_t Buffer::read(std::size_t offset, std::span<std::byte> into) const {
  return visit(offset, into.size(), [&](std::span<std::byte> part, std::size_t before) {
    std::memcpy(&into[before], part.data(), part.size());
  });
}

std::size_t Buffer::write(std::size_t offset, std::span<const std::byte> from) {
  return visit(offset, from.size(), [&](std::span<std::byte> part, std::size_t before) {
    std::memcpy(part.data(), &from[before], part.size());
  });
}

std::size_t Buffer::visit(std::size_t offset, std::size_t size,
                          const std::function<void(std::span<std::byte>, std::size_t)>& copy) const {
  std::size_t done = 0;
  for (const auto& [start, length] : iov_) {
    const std::size_t skipped = std::min(offset, length);
    const std::size_t taken = std::min(length - skipped, size - done);
    if (taken > 0) copy({static_cast<std::byte*>(start) + skipped, taken}, done);
    offset -= skipped;
    done += taken;
  }
  return done;
}

}  // namespace weft::test::ucx
