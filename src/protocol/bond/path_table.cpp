// Implements PathTable.
#include "protocol/bond/path_table.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace weft {
namespace {

constexpr std::size_t max_paths = 256;  // a peer whose address keeps changing adds one each time

}  // namespace

PathTable::Entry& PathTable::at(std::string_view link, const std::string& name) {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& each) { return each.link == link && each.name == name; });
  if (found != entries_.end()) return *found;
  if (entries_.size() == max_paths) fail(Errc::out_of_resources, "it has come by {} paths already", max_paths);
  const std::size_t rank = entries_.size() + (link == link_ ? 0 : max_paths);
  return entries_.emplace_back(Entry{{.link = std::string(link), .name = name}, rank});
}

void PathTable::on_working(Entry& entry) noexcept {
  if (entry.doubtful) confirm_losses();
  ++entry.working;
  if (std::exchange(entry.lost, false)) {
    ++regained_;
    log_.warn("{}: the path {} {} works again", peer_, entry.link, entry.name);
  } else if (!entry.has_worked) {
    log_.info("{}: the path {} {} is in use", peer_, entry.link, entry.name);
  }
  entry.has_worked = true;
}

void PathTable::on_rail_ended(Entry& entry, std::string_view why) noexcept {
  if (entry.rails != 0 || why.empty()) return;
  entry.problem = try_format("{}", why);
  entry.doubtful = entry.has_worked && !entry.lost;
}

void PathTable::on_dial_failed(Entry& entry, std::string_view why, bool cut) noexcept {
  if (entry.working != 0) return;
  if (entry.problem.empty()) log_.info("{}: the path {} {} does not work: {}", peer_, entry.link, entry.name, why);
  if (!entry.doubtful) entry.problem = try_format("{}", why);
  if (!cut || !entry.has_worked || entry.lost) return;
  entry.doubtful = true;
  confirm_losses();
}

void PathTable::confirm_losses() noexcept {
  for (Entry& entry : entries_) {
    if (!std::exchange(entry.doubtful, false)) continue;
    entry.lost = true;
    ++entry.losses;
    log_.warn("{}: lost the path {} {}: {}", peer_, entry.link, entry.name, entry.problem);
  }
}

std::vector<PathStatus> PathTable::statuses() const {
  std::vector<PathStatus> all;
  all.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    const bool tried = entry.has_worked || !entry.problem.empty();
    all.emplace_back(entry).state = entry.working != 0                     ? PathState::up
                                    : entry.rails != 0 && entry.has_worked ? PathState::stalled
                                    : tried                                ? PathState::down
                                                                           : PathState::unused;
  }
  return all;
}

std::string PathTable::describe() const {
  constexpr std::array states{"unused", "up", "stalled", "down"};
  std::string text = failover_ ? ", with failover" : ", without failover (WEFT_FAILOVER)";
  for (const PathStatus& path : statuses()) {
    text += fmt::format("\npath {} {}: {}", path.link, path.name, states.at(static_cast<std::size_t>(path.state)));
    if (path.state == PathState::unused) continue;
    text += fmt::format(", {} bytes sent, {} received", path.bytes_sent, path.bytes_received);
    if (path.losses != 0) text += fmt::format(", lost {} time(s)", path.losses);
    if (path.state != PathState::up && !path.problem.empty()) text += ": " + path.problem;
  }
  return text;
}

std::string PathTable::problems() const noexcept try {
  std::vector<std::string> lines;
  for (const Entry& entry : entries_) {
    if (!entry.has_worked || entry.working != 0 || entry.problem.empty()) continue;
    lines.push_back(fmt::format("{} {}: {}", entry.link, entry.name, entry.problem));
  }
  return lines.empty() ? "" : fmt::format(" ({})", fmt::join(lines, "; "));
} catch (const std::bad_alloc&) {
  return {};
}

void PathTable::add_to(Statistics& sum) const {
  for (const Entry& entry : entries_) sum.paths_lost += entry.losses;
  sum.paths_regained += regained_;
  sum.bytes_replayed += bytes_replayed_;
}

}  // namespace weft
