// Implements Outstanding.
#include "front/ofi/outstanding.hpp"

namespace weft::provider {
namespace {

constexpr auto context_chain = [](Posting& posting) -> Chain<Posting>& { return posting.same_context; };

}  // namespace

void Outstanding::unindex(Posting& posting) {
  const auto entry = index_.find(posting.context);
  if (!remove_from_ring(entry->second, posting, context_chain)) index_.erase(entry);
  posting.same_context = {};
}

bool Outstanding::cancel(void* context) {
  for (auto entry = index_.find(context); entry != index_.end(); entry = index_.find(context)) {
    Posting& oldest = *entry->second;
    unindex(oldest);  // whatever the outcome, it cannot be cancelled later
    if (front::Request::of_user_area(&oldest).cancel()) return true;
  }
  while (!fresh_.empty()) {
    Posting& posting = fresh_.front();
    const bool wanted = posting.context == context;
    if (!wanted) append_to_ring(*index_.try_emplace(posting.context, &posting).first->second, posting, context_chain);
    posting.unlink();
    older_.push_back(posting);
    if (wanted && front::Request::of_user_area(&posting).cancel()) return true;
  }
  return false;
}

void Outstanding::cancel_all() {
  for (List<Posting>* const list : {&older_, &fresh_}) {
    for (Posting& posting : *list) front::Request::of_user_area(&posting).cancel();
  }
}

void Outstanding::silence_all() {
  static constexpr CallbackType ignore{[](front::Outcome& /*outcome*/, void* /*context*/) {}};
  for (List<Posting>* const list : {&older_, &fresh_}) {
    for (Posting& posting : *list) front::Request::of_user_area(&posting).on_done({&ignore});
  }
}

void Outstanding::clear() {
  for (List<Posting>* const list : {&older_, &fresh_}) {
    while (!list->empty()) remove(list->front());
  }
}

}  // namespace weft::provider
