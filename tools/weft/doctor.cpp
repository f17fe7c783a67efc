// weft doctor: checks this host, or the links between two.
#include <sys/resource.h>

#include <algorithm>
#include <cstdio>

#include "base/error.hpp"
#include "commands.hpp"
#include "devices.hpp"
#include "info.hpp"
#include "link/link.hpp"
#include "perf/trial.hpp"

namespace weft::tool {
namespace {

// Tells the listening side that the last link has been tried.
constexpr Tag farewell{~std::uint64_t{0}};

class Report {
 public:
  enum class Verdict : std::uint8_t { ok, absent, warning, failed };

  explicit Report(Format format) : format_(format) {}

  void add(Verdict verdict, const std::string& subject, const std::string& finding, const std::string& remedy = "") {
    const std::string_view word = name_of(verdict);
    failures_ += verdict == Verdict::failed ? 1 : 0;
    checks_.push_back({{"subject", subject}, {"verdict", word}, {"finding", finding}, {"remedy", remedy}});
    if (format_ != Format::text) return;
    fmt::print("{:8} {:14} {}\n", word, subject, finding);
    if (!remedy.empty()) fmt::print("{:23} Remedy: {}\n", "", remedy);
    std::fflush(stdout);
  }

  void finish() const {
    if (format_ == Format::json) print_json({{"checks", checks_}});
    std::fflush(stdout);
    if (failures_ != 0) fail(Errc::unreachable, "{} check(s) failed", failures_);
  }

 private:
  static std::string_view name_of(Verdict verdict) {
    switch (verdict) {
      case Verdict::ok: return "ok";
      case Verdict::absent: return "absent";
      case Verdict::warning: return "warning";
      case Verdict::failed: return "failed";
    }
    return "";
  }

  Format format_;
  std::vector<Record> checks_;
  std::size_t failures_ = 0;
};

using enum Report::Verdict;

void check_limits(Report& report, bool has_rdma) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const bool few = limit.rlim_cur < 4096;
  report.add(few ? warning : ok, "descriptors",
             fmt::format("{}; peers may take half, and further ones use a datagram link", limit.rlim_cur),
             few ? "for more peers on the faster links, raise `ulimit -n`" : "");
  if (!has_rdma) return;
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY) return report.add(ok, "locked memory", "unlimited");
  report.add(warning, "locked memory",
             size_text(limit.rlim_cur) + "; rc needs about 1MiB to start, and copies what it cannot pin",
             "set `ulimit -l unlimited`: memlock in limits.conf, LimitMEMLOCK in systemd, --ulimit in Docker");
}

void check_port(Report& report, const DeviceSurvey::Port& port) {
  if (!port.problem.empty()) return report.add(warning, port.name, port.problem);
  const DeviceSurvey::Gid& best = port.gids.front();
  const std::string finding = fmt::format("{} Gb/s, {}", port.gigabits, best.address);
  if (port.only_link_local) {
    report.add(warning, port.name, finding + "; its only GID is link-local",
               "give " + best.interface + " an IP address");
  } else if (port.roce && port.mtu < 4096) {
    report.add(warning, port.name, finding + "; small packets cost bandwidth",
               "if the switches allow it, set the MTU of " + best.interface + " to 4200 or more on every host");
  } else {
    report.add(ok, port.name, finding);
  }
}

void check_host(Report& report, const Settings& settings) {
  const DeviceSurvey survey(settings);
  check_limits(report, !survey.devices.empty());
  if (survey.devices.empty()) report.add(absent, "RDMA", survey.absence);
  for (const DeviceSurvey::Device& device : survey.devices) {
    if (!device.problem.empty()) report.add(failed, device.name, device.problem);
    for (const DeviceSurvey::Port& port : device.ports) check_port(report, port);
  }
}

// A silent peer should not take the usual half minute for each link.
Options impatient(const Settings& settings) {
  if (settings["peer_timeout"].source != Settings::Source::fallback) return {};
  return {.peer_timeout = 10s};
}

std::string remedy_for(const std::string& link, bool two_hosts) {
  if (link == "rc" || link == "ud") {
    return "compare the ports' GIDs, MTUs and pkeys in `weft info`, and try ibv_rc_pingpong; RoCE needs UDP port 4791";
  }
  return two_hosts ? "check that both sides allow the link and share WEFT_SECRET, and that no firewall drops it" : "";
}

// With no `address`, against a second process on this host.
void check_link(Report& report, const std::string& link, const std::string& address, const Settings& settings) {
  Plan plan{.options = impatient(settings), .trials = {{.latency = 1}, {.size = 1 << 20, .window = 4}}, .seconds = 0.1};
  plan.options.links = link;
  std::vector<Measurement> results;
  const Reporter keep = [&](const Measurement& result) { results.push_back(result); };
  try {
    if (address.empty()) {
      measure_here(plan, keep);
    } else {
      measure_against(address, plan, keep);
    }
    report.add(
        ok, link,
        fmt::format("{:.2f} us, {:.3f} GB/s", results.at(0).latency_us(), results.at(1).bytes_per_second() / 1e9));
  } catch (const Error& error) {
    report.add(failed, link, cause(error), remedy_for(link, !address.empty()));
  }
}

void check_links(Report& report, const std::string& address, const Settings& settings) {
  for (const LinkStatus& link : survey_links(settings)) {
    if (!link.usable) {
      report.add(absent, link.name, link.detail);
    } else if (address.empty() || std::ranges::find(link_table(), link.name, &LinkType::name)->path != Path::local) {
      check_link(report, link.name, address, settings);
    }
  }
}

// The other side comes once for each link, as a new peer.
void answer_checks(const std::string& address, const Settings& settings) {
  Options options = impatient(settings);
  options.listen = address;
  Worker worker(options);
  fmt::print(stderr, "listening on {}\n", address);
  for (const Request last = worker.receive(farewell, {}); !last.done();) {
    const std::optional<Outcome> first = worker.probe(Side::control);
    if (!first) {
      worker.wait();
      continue;
    }
    try {
      Side side(worker, first->peer, false);
      follow_trials(side);
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", cause(error));
      while (worker.claim(Side::control, {.from = first->peer})) {
      }
    }
  }
}

}  // namespace

void run_doctor(const std::string& listen, const std::string& connect, Format format) {
  const Settings settings;
  Report report(format);
  check_host(report, settings);
  if (listen.empty()) {
    check_links(report, connect, settings);
  } else {
    answer_checks(listen, settings);
  }
  if (!connect.empty()) {
    // If this fails, so has every link, and the report says why.
    Worker worker(impatient(settings));
    (void)worker.connect(connect).send(farewell, {}, {.until = Until::delivered}).wait();
  }
  report.finish();
}

}  // namespace weft::tool
