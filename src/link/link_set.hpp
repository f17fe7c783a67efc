// Owns the links that one worker has used so far, and polls them. Every call needs the worker's guard.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "link/link.hpp"

namespace weft {

class LinkSet final : private Pollable {
 public:
  // The arguments must last until clear().
  LinkSet(const Settings& settings, const Log& log, Reactor& reactor) : context_{settings, log, reactor, drops_} {}

  // Made on first use. Throws Error if it is unusable here.
  Link& get(const LinkType& type) {
    const auto found = std::ranges::find(links_, &type, &Entry::type);
    if (found != links_.end()) return *found->link;
    Link& link = *links_.emplace_back(&type, type.make(context_)).link;
    link.watch_dormancy([this] { choose_polled(); });
    choose_polled();
    return link;
  }
  // Their channels must have gone.
  void clear() {
    links_.clear();
    choose_polled();
  }

  // As in Link.
  std::size_t poll_all() { return polled_->poll(); }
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

  std::size_t poll() override {
    std::size_t work = 0;
    for (const Entry& each : links_) work += each.link->dormant() ? 0 : each.link->poll();
    return work;
  }
  void choose_polled() {
    const auto awake = [](const Entry& each) { return !each.link->dormant(); };
    polled_ = this;
    if (std::ranges::count_if(links_, awake) == 1) polled_ = std::ranges::find_if(links_, awake)->link.get();
  }

  Pollable* polled_ = this;  // or the only link that is not dormant, which spares most workers the loop
  std::vector<Entry> links_;
  std::uint64_t drops_ = 0;
  const LinkContext context_;
};

}  // namespace weft
