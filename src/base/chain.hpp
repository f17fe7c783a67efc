// Rings of records that share one key of an index. The records own their links.
#pragma once

namespace weft {

template <class T>
struct Chain {
  T* previous;
  T* next;
};

// Adds `record` at the end of the ring that starts at `head`, which is the record itself for a new ring.
// `chain` gives a record's links.
template <class T, class Links>
[[gnu::always_inline]] inline void append_to_ring(T& head, T& record, Links chain) {
  T& tail = &head == &record ? record : *chain(head).previous;
  chain(record) = {&tail, &head};
  chain(tail).next = &record;
  chain(head).previous = &record;
}

// Takes `record` out of the ring that starts at `head`, and updates that. Returns false if the ring is now empty.
template <class T, class Links>
[[gnu::always_inline]] inline bool remove_from_ring(T*& head, T& record, Links chain) {
  const auto [previous, next] = chain(record);
  if (next == &record) return false;
  chain(*previous).next = next;
  chain(*next).previous = previous;
  if (head == &record) head = next;
  return true;
}

}  // namespace weft
