// Implements Directory.
#include "connect/directory.hpp"

#include <algorithm>

namespace weft {
namespace {

Directory::Entry* or_null(List<Directory::Entry>& entries, const List<Directory::Entry>::iterator& found) {
  return found != entries.end() ? &*found : nullptr;
}

}  // namespace

std::string Directory::place_of(const Contact& contact) {
  return contact.candidates.empty() ? contact.describe() : contact.candidates[0].str();
}

Directory::Entry& Directory::add(Session& session, const Contact& contact) {
  Entry& entry = entries_[&session];
  entry.session = &session;
  entry.number = ++made_;
  entry.contact = std::make_unique<Contact>(contact);
  set_worker(entry, contact.worker);
  if (contact.worker == 0) add_place(entry, place_of(contact));
  return entry;
}

void Directory::set_worker(Entry& entry, std::uint64_t worker) {
  if (entry.is_linked() && entry.worker == worker) return;
  List<Entry>& others = by_worker_[worker];
  unfile(entry);
  entry.worker = worker;
  others.push_back(entry);
}

void Directory::unfile(Entry& entry) noexcept {
  if (!entry.is_linked()) return;
  entry.unlink();
  if (sessions_with(entry.worker).empty()) by_worker_.erase(entry.worker);
}

void Directory::add_place(Entry& entry, const std::string& place) {
  if (std::ranges::find(entry.places, place) == entry.places.end()) entry.places.push_back(place);
  // A session that is closing must not hide the one that has followed it.
  if (entry.live() || live_at(place) == nullptr) by_place_[place] = &entry;
}

void Directory::remove_places(Entry& entry) noexcept {
  for (const std::string& place : std::exchange(entry.places, {})) {
    if (const auto found = by_place_.find(place); found != by_place_.end() && found->second == &entry) {
      by_place_.erase(found);
    }
  }
}

void Directory::remove(Entry& entry) noexcept {
  remove_places(entry);
  unfile(entry);
  entries_.erase(entries_.find(entry.session));
}

Directory::Entry* Directory::find(Session& session) {
  const auto found = entries_.find(&session);
  return found != entries_.end() ? &found->second : nullptr;
}

Directory::Entry* Directory::live_at(const std::string& place) {
  const auto found = by_place_.find(place);
  return found != by_place_.end() && found->second->live() ? found->second : nullptr;
}

Directory::Entry* Directory::live(std::uint64_t worker) {
  List<Entry>& entries = sessions_with(worker);
  return or_null(entries, std::ranges::find_if(entries, &Entry::live));
}

Directory::Entry* Directory::open(std::uint64_t worker) {
  List<Entry>& entries = sessions_with(worker);
  return or_null(entries, std::ranges::find_if(entries, [](const Entry& each) { return each.link != nullptr; }));
}

Directory::Entry* Directory::newest(std::uint64_t worker) {
  List<Entry>& entries = sessions_with(worker);
  return or_null(entries, std::ranges::max_element(
                              entries, {}, [](const Entry& each) { return std::pair(each.live(), each.number); }));
}

Directory::Entry* Directory::next_in_turn(std::uint64_t worker) {
  List<Entry>& entries = sessions_with(worker);
  return or_null(entries, std::ranges::min_element(
                              entries, {}, [](const Entry& each) { return std::pair(each.live(), each.number); }));
}

List<Directory::Entry>& Directory::sessions_with(std::uint64_t worker) {
  const auto found = by_worker_.find(worker);
  return found != by_worker_.end() ? found->second : none_;
}

}  // namespace weft
