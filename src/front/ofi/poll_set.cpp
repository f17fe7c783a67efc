// Implements PollSet.
#include "front/ofi/poll_set.hpp"

#include <algorithm>

namespace weft::provider {
namespace {

fi_ops poll_base_table = object_table(close_entry<PollSet>);
fi_ops_poll poll_table = {
    .size = sizeof(fi_ops_poll),
    .poll = Entry<&PollSet::poll>::call,
    .poll_add = Entry<&PollSet::add>::call,
    .poll_del = Entry<&PollSet::remove>::call,
};

}  // namespace

PollSet::PollSet(Domain& domain, const fi_poll_attr* attributes)
    : Object(domain.mutex, poll_base_table, nullptr), domain_(use(domain)) {
  if (attributes != nullptr) check_flags("fi_poll_open", attributes->flags, 0);
  ops = &poll_table;
}

int PollSet::add(struct fid* member, std::uint64_t flags) {
  check_flags("fi_poll_add", flags, 0);
  if (std::ranges::count(members_, member, &Member::handle) != 0) refuse(FI_EALREADY, "it is in the poll set already");
  const auto keep = [&](auto& object) {
    if (object.domain != domain_) refuse(FI_EINVAL, "a poll set takes only objects of its own domain");
    members_.push_back({member, &object, use(object)});
  };
  switch (member->fclass) {
    case FI_CLASS_CQ: keep(behind<CompletionQueue>(member)); break;
    case FI_CLASS_CNTR: keep(behind<Counter>(member)); break;
    default: refuse(FI_EINVAL, "a poll set takes only completion queues and counters");
  }
  return 0;
}

int PollSet::remove(struct fid* member, std::uint64_t flags) {
  check_flags("fi_poll_del", flags, 0);
  if (std::erase_if(members_, [&](const Member& each) { return each.handle == member; }) == 0) {
    refuse(FI_EINVAL, "it is not in the poll set");
  }
  return 0;
}

int PollSet::poll(void** contexts, int count) {
  for (const Member& member : members_) member.waitable->progress();
  int found = 0;
  for (std::size_t looked = 0; looked < members_.size() && found < count; ++looked) {
    if (next_ >= members_.size()) next_ = 0;
    Member& member = members_[next_++];
    if (member.waitable->take_news(member.seen)) contexts[found++] = member.handle->context;
  }
  return found;
}

}  // namespace weft::provider
