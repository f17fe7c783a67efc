// Owns the links that one worker has used so far, and polls them. Every call needs the worker's guard.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "link/link.hpp"

namespace weft {

class LinkSet {
 public:
  // The arguments must last until clear().
  LinkSet(const Settings& settings, const Log& log, Reactor& reactor) : context_{settings, log, reactor, drops_} {}

  // Made on first use. Throws Error if it is unusable here.
  Link& get(const LinkType& type) {
    const auto found = std::ranges::find(links_, &type, &Entry::type);
    if (found != links_.end()) return *found->link;
    return *links_.emplace_back(&type, type.make(context_)).link;
  }
  // Their channels must have gone.
  void clear() { links_.clear(); }

  // As in Link.
  [[gnu::always_inline]] std::size_t poll() {
    std::size_t work = 0;
    for (const Entry& each : links_) work += each.link->poll();
    return work;
  }
  void arm() {
    for (const Entry& each : links_) each.link->arm();
  }
  void disarm() {
    for (const Entry& each : links_) each.link->disarm();
  }
  std::uint64_t drops() const { return drops_; }

 private:
  struct Entry {
    Entry(const LinkType* its_type, std::unique_ptr<Link> made) : type(its_type), link(std::move(made)) {}
    const LinkType* type;
    std::unique_ptr<Link> link;
  };

  std::vector<Entry> links_;
  std::uint64_t drops_ = 0;
  const LinkContext context_;
};

}  // namespace weft
