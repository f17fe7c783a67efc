// Carries what must arrive eagerly but is too long for one active message: a stream's bytes, or an eager message.
#pragma once

#include "front/ucp/endpoint.hpp"
#include "front/ucp/label.hpp"

namespace weft::ucp {

struct ActiveSend {
  std::uint16_t id = 0;
  std::uint32_t flags = 0;  // of its Label
  ConstSpan header{};
  Layout payload{};
  bool eager = false;  // however long it is
  bool copy = false;
};

// For Endpoint::start(). Fragments are posted together, so those of two messages never mingle in a conversation.
void send_active(Endpoint& endpoint, Request& request, const ActiveSend& send);

// Bytes on the heap, at the alignment that a worker has promised its handlers.
class AlignedBytes {
 public:
  AlignedBytes() = default;
  AlignedBytes(std::size_t size, std::size_t alignment);

  Span span() const { return {bytes_.get(), size_}; }
  explicit operator bool() const { return bytes_ != nullptr; }

 private:
  struct Free {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };

  std::unique_ptr<std::byte, Free> bytes_;
  std::size_t size_ = 0;
};

// The long eager message that is arriving in one conversation.
class Assembly {
 public:
  // Returns the payload with its last fragment. A message whose sender cancelled the rest is dropped at the next.
  AlignedBytes add(Label label, front::Message fragment, std::size_t alignment);

 private:
  AlignedBytes whole_;
  std::size_t filled_ = 0;
};

}  // namespace weft::ucp
