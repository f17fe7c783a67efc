// Intrusive lists. An element leaves its list by unlink() or by being destroyed.
#pragma once

#include <boost/intrusive/list.hpp>

namespace weft {

// Derive from one Hook for each list that an object can be in at once; `Role` tells them apart.
template <class Role = void>
using Hook = boost::intrusive::list_base_hook<boost::intrusive::tag<Role>,
                                              boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, class Role = void>
struct List
    : boost::intrusive::list<T, boost::intrusive::base_hook<Hook<Role>>, boost::intrusive::constant_time_size<false>> {
  // Cheaper than Boost's, which also tests for a null link that a list head never has. The small-message path calls it
  // five times.
  bool empty() const { return this->begin() == this->end(); }
};

// For a class that lists objects of a layer above its own: it needs only their hooks. Whoever knows the objects' type
// casts the elements back.
template <class Role>
using HookList = List<Hook<Role>, Role>;

}  // namespace weft
