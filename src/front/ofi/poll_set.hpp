// A poll set: completion queues and counters of one domain, which one call drives and looks at. It owns the list of
// them, and keeps them from being closed. Every call needs the domain's mutex.
#pragma once

#include <variant>
#include <vector>

#include "front/ofi/domain.hpp"

namespace weft::provider {

class PollSet : public Object<fid_poll, FI_CLASS_POLL> {
 public:
  PollSet(Domain& domain, const fi_poll_attr* attributes);

  int add(struct fid* member, std::uint64_t flags);
  int remove(struct fid* member, std::uint64_t flags);
  int poll(void** contexts, int count);

 private:
  struct Member {
    struct fid* handle;
    Waitable* waitable;
    std::variant<Use<CompletionQueue>, Use<Counter>> hold;
    std::uint64_t seen = 0;  // for take_news()
  };

  const Use<Domain> domain_;
  std::vector<Member> members_;
  std::size_t next_ = 0;  // the one to look at first, so that a short array starves none
};

}  // namespace weft::provider
