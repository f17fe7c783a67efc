// Implements PageWatch.
#include "rdma/page_watch.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "base/error.hpp"
#include "base/mapping.hpp"
#include "base/thread.hpp"

namespace weft::rdma {
namespace {

constexpr std::size_t most_areas = 4096;
// Reading the list of mappings may take a twentieth of the time, and 50 ms at once.
constexpr int time_per_reading_time = 20;
constexpr Duration most_reading_debt = time_per_reading_time * 50ms;

struct Area {
  Pages pages;
  bool private_anonymous;
};

// The mappings that overlap `pages`, from proc_pid_maps(5).
std::vector<Area> areas_over(Pages pages) {
  std::vector<Area> areas;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::size_t dash = 0;
    const std::uintptr_t start = std::stoull(line, &dash, 16);
    const std::uintptr_t end = std::strtoull(line.c_str() + dash + 1, nullptr, 16);
    if (start >= pages.upper()) break;
    if (end <= pages.lower()) continue;
    std::string skipped, rights, inode;
    std::istringstream(line) >> skipped >> rights >> skipped >> skipped >> inode;
    areas.push_back({{start, end}, rights.starts_with("rw") && rights.ends_with('p') && inode == "0"});
  }
  return areas;
}

uffdio_range range_of(Pages pages) { return {pages.lower(), pages.upper() - pages.lower()}; }

}  // namespace

PageWatch::PageWatch(std::function<void(Pages)> report, const Signal& on_event)
    : report_(std::move(report)), on_event_(on_event), fd_("userfaultfd", [] {
        return static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));
      }) {
  uffdio_api api{.api = UFFD_API,
                 .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP | UFFD_FEATURE_EVENT_REMOVE};
  if (ioctl(fd_.get(), UFFDIO_API, &api) != 0) fail_errno("UFFDIO_API");
  if ((api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0) {
    fail(Errc::unsupported, "this kernel's userfaultfd has no write-protect mode");
  }
  const Mapping page(1);
  const auto start = reinterpret_cast<std::uintptr_t>(page.data());
  if (probe({start, start + getpagesize()}) != ENOENT) fail(Errc::unsupported, "this kernel lacks UFFDIO_CONTINUE");
  Thread("weft-pages", [this] { read_events(); }).detach();
}

// Returns 0 or an errno value. It does nothing to pages that this descriptor watches already, and fails on those that
// another one does.
int PageWatch::enrol(Pages pages) const {
  uffdio_register request{.range = range_of(pages), .mode = UFFDIO_REGISTER_MODE_WP};
  return ioctl(fd_.get(), UFFDIO_REGISTER, &request) == 0 ? 0 : errno;
}

// UFFDIO_CONTINUE has no meaning for anonymous memory, so it changes nothing and fails with EINVAL, which gives 0 here.
// But first it makes two checks, in constant time:
//
// - EAGAIN while any event is on its way. The kernel unmaps before it sends the event, and another thread may have
//   mapped and used the address in between.
// - ENOENT unless the pages lie within one watched mapping. shmat() with SHM_REMAP replaces one with no event.
int PageWatch::probe(Pages pages) const {
  uffdio_continue request{.range = range_of(pages), .mode = UFFDIO_CONTINUE_MODE_DONTWAKE};
  if (ioctl(fd_.get(), UFFDIO_CONTINUE, &request) == 0) return EEXIST;
  return errno == EINVAL ? 0 : errno;
}

PageWatch::Answer PageWatch::watch(Pages pages, bool again) {
  for (int round = 0; round < 2; ++round) {
    if (!boost::icl::contains(watched_, pages) && !add(pages)) return Answer::unwatchable;
    int error = 0;
    Pages area;
    for (auto [next, end] = watched_.equal_range(pages); next != end && error == 0; ++next) {
      area = *next;
      error = probe(area & pages);
    }
    if (error == 0 && !again) error = enrol(pages);
    catch_up();
    if (error == 0) return boost::icl::contains(watched_, pages) ? Answer::watched : Answer::in_doubt;
    if (error == EAGAIN) break;
    forget(area);  // it has been split or replaced
    again = false;
  }
  return Answer::in_doubt;
}

// A neighbour of `pages` may change meanwhile, and then be taken for watched. watch() finds that out before it answers
// for one.
bool PageWatch::add(Pages pages) {
  const Time now = Clock::now();
  if (now >= refused_until_) refused_.clear();
  if (boost::icl::intersects(refused_, pages) || watched_.iterative_size() >= most_areas ||
      reading_repaid_at_ > now + most_reading_debt) {
    return false;
  }
  const std::vector<Area> areas = areas_over(pages);
  reading_repaid_at_ =
      std::max(reading_repaid_at_, now) + (time_per_reading_time * std::min<Duration>(Clock::now() - now, 10ms));
  const auto refuse = [&](Pages area) {
    if (refused_.empty()) refused_until_ = now + refusal_time;
    refused_.add(area);
    return false;
  };
  for (const auto& [area, private_anonymous] : areas) {
    if (!private_anonymous) return refuse(area);
    if (boost::icl::contains(watched_, area)) continue;
    forget(area);
    if (enrol(area) != 0) return refuse(area);
    watched_.add(area);
  }
  return boost::icl::contains(watched_, pages) || refuse(pages);
}

void PageWatch::forget(Pages pages) {
  report_(pages);
  try {
    watched_.subtract(pages);
  } catch (const std::bad_alloc&) {
    report_({0, UINTPTR_MAX});
    watched_.clear();
  }
}

void PageWatch::catch_up() {
  std::unique_lock lock(mutex_);
  if (event_count_ == 0) return;
  const std::size_t count = std::exchange(event_count_, 0);
  const auto events = events_;
  lock.unlock();
  if (count > events.size()) return forget({0, UINTPTR_MAX});
  for (const Event& event : std::span(events).first(count)) {
    event.unmapped ? forget({event.start, event.end}) : report_({event.start, event.end});
  }
}

void PageWatch::read_events() {
  const auto note = [this](Event event) {
    if (event_count_ < events_.size()) events_[event_count_] = event;
    ++event_count_;
  };
  // It ends only if the program closes the descriptor. Then every probe fails.
  for (pollfd input{.fd = fd_.get(), .events = POLLIN}; poll(&input, 1, -1) < 0 || input.revents == POLLIN;) {
    const std::lock_guard lock(mutex_);
    uffd_msg message{};
    if (read(fd_.get(), &message, sizeof message) != sizeof message) continue;
    if (message.event == UFFD_EVENT_REMAP) {
      const auto [from, to, size] = message.arg.remap;
      note({from, from + size, true});
      note({to, to + size, true});
    } else {
      note({message.arg.remove.start, message.arg.remove.end, message.event == UFFD_EVENT_UNMAP});
    }
    on_event_.raise();
  }
}

}  // namespace weft::rdma
