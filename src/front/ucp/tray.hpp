// Small active messages, from the poll that copies them out of their links to their handlers in the same progress
// call. That spares each a record and an event in the core. Members need the worker's lock.
#pragma once

#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/scope_exit.hpp"

namespace weft::ucp {

class Tray {
 public:
  struct Item {
    std::uint16_t id;
    std::uint64_t reply;  // an endpoint's serial, or 0
    ConstSpan header, payload;
  };

  bool empty() const { return read_ == written_; }

  // False if there is no room. It allocates nothing.
  [[gnu::always_inline]] bool put(const Item& item) {
    const std::size_t payload_at = sizeof(Head) + round_up(item.header.size(), alignment);
    const std::size_t span = payload_at + round_up(item.payload.size(), alignment);
    if (written_ + span > capacity) return false;
    std::byte* const at = &bytes_[std::exchange(written_, written_ + span)];
    new (at) Head{item.reply, item.id, static_cast<std::uint16_t>(item.header.size()),
                  static_cast<std::uint16_t>(payload_at), static_cast<std::uint16_t>(item.payload.size())};
    copy_bytes(at + sizeof(Head), item.header.data(), item.header.size());
    copy_bytes(at + payload_at, item.payload.data(), item.payload.size());
    return true;
  }

  // Oldest first. `use` may put more and call this again; an item's bytes stay until its own `use` has returned.
  template <class F>
  [[gnu::always_inline]] void take_all(F use) {
    const bool nested = std::exchange(taking_, true);
    const ScopeExit leave([&] {
      taking_ = nested;
      if (!nested && empty()) read_ = written_ = 0;
    });
    while (!empty()) {
      const std::byte* const at = &bytes_[read_];
      const Head& head = *std::launder(reinterpret_cast<const Head*>(at));
      read_ += head.payload_at + round_up(head.payload_size, alignment);
      use(Item{head.id, head.reply, {at + sizeof head, head.header_size}, {at + head.payload_at, head.payload_size}});
    }
  }

 private:
  struct Head {
    std::uint64_t reply;
    std::uint16_t id, header_size, payload_at, payload_size;
  };
  static constexpr std::size_t alignment = sizeof(Head);
  static constexpr std::size_t capacity = 32 * 1024;

  std::size_t written_ = 0;
  std::size_t read_ = 0;
  bool taking_ = false;
  std::unique_ptr<std::byte[]> bytes_ = std::make_unique_for_overwrite<std::byte[]>(capacity);
};

}  // namespace weft::ucp
