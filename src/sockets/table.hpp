// What each descriptor of the process is, if the library has to know. Looking one up takes no lock, and costs two loads
// for any other descriptor. Changes need the process's lock.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "sockets/pool.hpp"

namespace weft::sockets {

enum class Kind : std::uint8_t { other, connection, epoll_set, hidden };

class Table {
 public:
  // A pointer with its kind in the low bits: to a Slot, of which the table has a reference, or to a HiddenFd.
  class Entry {
   public:
    Entry() = default;
    Entry(Kind kind, void* pointer) : bits_(reinterpret_cast<std::uintptr_t>(pointer) | static_cast<unsigned>(kind)) {}
    Kind kind() const { return static_cast<Kind>(bits_ & 3); }
    template <class T>
    T* as() const {
      return reinterpret_cast<T*>(bits_ & ~std::uintptr_t{3});
    }
    bool operator==(const Entry&) const = default;

   private:
    std::uintptr_t bits_ = 0;
  };

  Entry at(int fd) const {
    const auto number = static_cast<unsigned>(fd);
    const Chunk* const chunk = number < capacity ? chunks_[number / chunk_size].load() : nullptr;
    return chunk != nullptr ? (*chunk)[number % chunk_size].load() : Entry();
  }
  // Empty unless `fd` is a T.
  template <class T>
  Ref<T> find(int fd) const {
    for (;;) {
      const Entry entry = at(fd);
      if (entry.kind() != T::kind || is_outdated_here()) return {};
      Ref<T> ref = Ref<T>::acquire(entry.as<Slot<T>>());
      if (ref && at(fd) == entry) return ref;
    }
  }

  // Fails if `fd` is too high, or there is no memory.
  bool set(int fd, Entry entry) {
    const auto number = static_cast<unsigned>(fd);
    if (number >= capacity) return false;
    std::atomic<Chunk*>& chunk = chunks_[number / chunk_size];
    if (chunk == nullptr) chunk = static_cast<Chunk*>(map_private(sizeof(Chunk)));
    if (chunk == nullptr) return false;
    (*chunk)[number % chunk_size] = entry;
    if (fd >= end()) end_ = fd + 1;
    return true;
  }
  // One above the highest descriptor that it has ever held.
  int end() const { return end_; }

  // Calls `visit(fd, T&)` for each descriptor that is a T, under the process's lock.
  template <class T, class Visit>
  void for_each(Visit visit) const {
    const process::Lock lock;
    for (int fd = 0; fd < end(); ++fd) {
      if (chunks_[fd / chunk_size] == nullptr) fd |= chunk_size - 1;
      if (const Entry entry = at(fd); entry.kind() == T::kind) visit(fd, *entry.as<Slot<T>>()->object);
    }
  }

  // For a vfork child that has closed one of the descriptors: from now on it finds none. Its thread-local memory is
  // that of the parent's thread, which clears the mark when it runs again.
  static void mark_outdated_here() { outdated_ = true; }

 private:
  static constexpr unsigned chunk_size = 512;
  static constexpr unsigned capacity = 1 << 20;
  using Chunk = std::array<std::atomic<Entry>, chunk_size>;

  static bool is_outdated_here() {
    if (outdated_) [[unlikely]] {
      outdated_ = !process::owns_table();
    }
    return outdated_;
  }

  static inline constinit thread_local bool outdated_ = false;
  std::array<std::atomic<Chunk*>, capacity / chunk_size> chunks_{};
  std::atomic<int> end_ = 0;
};

inline constinit Table table;

}  // namespace weft::sockets
