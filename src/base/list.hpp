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
  // Boost's own also tests for a null link, which a list's head never has. A small message asks this five times.
  bool empty() const { return this->begin() == this->end(); }
};

}  // namespace weft
