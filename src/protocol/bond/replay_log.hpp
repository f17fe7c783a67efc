// Owns what a bond may have to send again, in the order of position, until the peer has delivered it.
#pragma once

#include <deque>

#include "protocol/bond/record.hpp"

namespace weft {

class ReplayLog {
 public:
  struct Entry {
    Record record;
    std::uint64_t serial;
    RailId rail = 0;         // the last that it was given to
    std::uint64_t mark = 0;  // that rail's Gauge::sent() with it
    bool overtaken = false;  // it has been given to a faster rail
  };

  explicit ReplayLog(std::size_t limit) : limit_(limit) {}

  // How far the bond may write beyond `head`. What is not kept counts too, once something before it is: the peer may
  // have to hold all of that until the gap is filled.
  std::size_t room(Position head) const {
    return entries_.empty() ? limit_ : limit_ - std::min(limit_, head - entries_.front().record.position());
  }
  bool empty() const { return entries_.empty(); }
  std::size_t bytes() const { return bytes_; }

  // Throws std::bad_alloc. The reference lasts until the entry is released.
  Entry& append(Record record) {
    Entry& entry = entries_.emplace_back(Entry{std::move(record), first_serial_ + entries_.size()});
    bytes_ += entry.record.bytes().size();
    return entry;
  }
  void release(Position delivered) {
    for (; !entries_.empty() && entries_.front().record.end() <= delivered; entries_.pop_front(), ++first_serial_) {
      bytes_ -= entries_.front().record.bytes().size();
    }
  }

  // Null once it has been released.
  const Entry* find(std::uint64_t serial) const {
    return serial >= first_serial_ ? &entries_[serial - first_serial_] : nullptr;
  }
  std::deque<Entry>& entries() { return entries_; }

 private:
  const std::size_t limit_;
  std::deque<Entry> entries_;
  std::uint64_t first_serial_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace weft
