// The memory of a completion queue, which the fabric fills and one process empties.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <new>

#include "adapter/common/commands.hpp"

namespace weft::test::adapter {

struct Completion {
  ibv_wc wc;
  Id qp;
  Id receive_queue;       // the one whose slot polling this frees, or 0
  std::uint32_t slots;    // of the send queue, that polling this frees
  bool too_many_reads{};  // a broken rule that only the fabric can see
};

class Ring {
 public:
  static std::size_t bytes_for(std::size_t capacity) { return sizeof(Header) + capacity * sizeof(Completion); }

  Ring(int memory, std::size_t capacity) : capacity_(capacity) {
    void* const start = mmap(nullptr, bytes_for(capacity), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    header_ = static_cast<Header*>(start);
  }
  Ring(const Ring&) = delete;
  Ring& operator=(const Ring&) = delete;
  ~Ring() { munmap(header_, bytes_for(capacity_)); }

  // Returns whether an event is due. The reader notices an overrun.
  bool push(const Completion& completion) {
    (*this)[header_->produced] = completion;
    ++header_->produced;
    return header_->armed.exchange(false);
  }

  void arm() { header_->armed = true; }
  std::uint64_t produced() const { return header_->produced; }
  Completion& operator[](std::uint64_t position) {
    return reinterpret_cast<Completion*>(header_ + 1)[position % capacity_];
  }

 private:
  struct Header {
    std::atomic<std::uint64_t> produced;
    std::atomic<bool> armed;
  };

  std::size_t capacity_;
  Header* header_;
};

}  // namespace weft::test::adapter
