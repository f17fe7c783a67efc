// A payload as any of UCP's datatypes.
#pragma once

#include <thread>

#include "support/data.hpp"
#include "ucp/handles.hpp"

namespace weft::test::ucx {

// Words are contiguous elements of 4 bytes, and fall back to bytes if the size is not a multiple of that.
enum class Layout { bytes, words, iov, generic };

class Buffer : Pinned {
 public:
  // It holds the pattern of `seed`, which also decides where the last two layouts are cut into separate pieces.
  Buffer(Layout layout, std::size_t size, std::uint64_t seed);
  ~Buffer();

  // The arguments of a call.
  void* address();
  std::size_t count() const;
  ucp_datatype_t type() const { return type_; }

  Data contents() const;
  void assign(std::span<const std::byte> bytes) { write(0, bytes); }

  // Of the generic layout.
  int unfinished = 0;  // packings and unpackings
  bool used_by_another_thread = false;
  std::function<void()> on_unpack = [] {};

 private:
  static Buffer& enter(void* state);
  // These return how much they copied.
  std::size_t read(std::size_t offset, std::span<std::byte> into) const;
  std::size_t write(std::size_t offset, std::span<const std::byte> from);
  // Calls `copy` with each part of that range, and the number of bytes before the part.
  std::size_t visit(std::size_t offset, std::size_t size,
                    const std::function<void(std::span<std::byte>, std::size_t)>& copy) const;

  Layout layout_;
  std::size_t size_;
  std::vector<Data> pieces_;
  std::vector<ucp_dt_iov_t> iov_;
  ucp_datatype_t type_ = ucp_dt_make_contig(1);
  std::thread::id maker_ = std::this_thread::get_id();
};

}  // namespace weft::test::ucx
