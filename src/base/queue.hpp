// A queue that allocates only to grow, where a deque does so for every few elements that pass through it.
#pragma once

#include <algorithm>
#include <boost/circular_buffer.hpp>

namespace weft {

template <class T>
struct Queue : boost::circular_buffer<T> {
  // Boost's would overwrite the oldest element of a full buffer.
  void push_back(T element) {
    if (this->full()) this->set_capacity(std::max<std::size_t>(4, 2 * this->size()));
    boost::circular_buffer<T>::push_back(std::move(element));
  }
};

}  // namespace weft
