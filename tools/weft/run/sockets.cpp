#include "run/sockets.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>

#include "relay/relay.hpp"
#include "run/doors.hpp"
#include "sockets/local_socket.hpp"
#include "sockets/open_descriptors.hpp"
#include "sockets/options.hpp"

namespace weft::tool {
namespace {

// It must not keep the command's pipes and sockets open, nor get the signals of its terminal.
void leave_the_command(std::initializer_list<int> kept) {
  setsid();
  const sockets::PlainFd nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO}) dup2(nothing.get(), fd);
  if (sockets::tcp::is_tcp(STDERR_FILENO)) dup2(nothing.get(), STDERR_FILENO);
  sockets::for_each_open_descriptor([&](int fd) {
    if (fd > STDERR_FILENO && fd != nothing.get() && std::ranges::count(kept, fd) == 0) close(fd);
  });
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
  prctl(PR_SET_NAME, "weft-relay");
}

// As a grandchild, so that the command's wait() never sees it. Returns its name.
std::string start_relay(const Settings& settings, const Selection& subnets) {
  std::string name = fmt::format("weft-relay-{}/{:x}", sockets::layout_version, random_value<std::uint64_t>());
  sockets::PlainFd listener = sockets::local::listen(name.c_str());
  sockets::PlainFd command(sockets::sys(SYS_pidfd_open, getpid(), 0));
  for (const int fd : {listener.get(), command.get()}) {
    if (fd < 0) fail(Errc::out_of_resources, "starting the relay: {}", errno_text(-fd));
  }
  const pid_t child = fork();
  if (child < 0) fail_errno("starting the relay");
  if (child != 0) {
    waitpid(child, nullptr, 0);
    return name;
  }
  if (fork() != 0) _exit(0);
  leave_the_command({listener.get(), command.get()});
  try {
    Relay(settings, subnets, std::move(listener), std::move(command)).run();
  } catch (const std::exception& error) {
    settings.log().warn("connections to other hosts stay with the kernel: {}", error.what());
  }
  _exit(0);
}

Selection checked_subnets(const Settings& settings) {
  const std::vector<std::string> words = settings.list("sockets_subnets");
  for (const std::string& word : words) {
    if (word.find('/') != std::string::npos) continue;
    fail(Errc::invalid_argument, "WEFT_SOCKETS_SUBNETS: \"{}\" is not a subnet, such as 10.1.0.0/16", printable(word));
  }
  if (std::ranges::all_of(words, [](const std::string& word) { return word.starts_with('^'); })) {
    fail(Errc::invalid_argument, "WEFT_SOCKETS_SUBNETS must name the subnets to use, not only those to leave out");
  }
  if (settings.text("secret").empty()) {
    fail(Errc::invalid_argument, "WEFT_SOCKETS_SUBNETS needs a secret that all hosts share: set WEFT_SECRET_FILE");
  }
  return {"WEFT_SOCKETS_SUBNETS", words};
}

}  // namespace

void offer_sockets(Variables& variables, bool may_start_relay) {
  const std::filesystem::path library = installed_root() / "lib/weft/libweft-sockets.so";
  if (!exists(library))
    fail(Errc::unsupported, "{} is missing; Weft builds it with glibc 2.35 or later", library.string());
  if (!can_preload(library)) fail(Errc::unsupported, "{}", why_not_preloaded(library));
  preload({library}, variables);

  // The library reads only the canonical form.
  const Settings settings;
  for (const Setting& setting : setting_table()) {
    const bool is_read = setting.name == "log" || setting.name.starts_with("sockets_");
    if (is_read && !environment(setting.variable()).empty())
      variables.set(setting.variable(), settings.text(setting.name));
  }
  if (settings.text("sockets_subnets").empty()) return;
  const Selection subnets = checked_subnets(settings);
  if (!may_start_relay) return;
  const Selection::Item shm{"shm"};
  const bool has_shm = !Selection("WEFT_LINKS", settings.list("links")).pick({&shm, 1}).empty();
  variables.set(sockets::relay_variable, fmt::format("{} {:d} {}", geteuid(), has_shm, start_relay(settings, subnets)));
}

}  // namespace weft::tool
