#include "support/network.hpp"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <stdexcept>
#include <vector>

#include "support/process.hpp"

namespace weft::test {
namespace {

bool is_private = false;

int current_namespace() { return checked(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC), "open"); }

std::string device_of(std::size_t path) { return "eth" + std::to_string(path); }
std::string address_on(std::size_t path, int host) {
  return "10.77." + std::to_string(path) + "." + std::to_string(host);
}

// Those whose output vanishes.
std::vector<std::string> lab_devices(std::size_t path, Cut how) {
  std::vector<std::string> devices;
  if (how != Cut::far_to_near) devices.push_back("veth" + std::to_string(2 * path));
  if (how != Cut::near_to_far) devices.push_back("veth" + std::to_string((2 * path) + 1));
  return devices;
}

// A socket that ends by itself meanwhile makes ss complain.
void reset_connections(const Host& host, const std::string& to) {
  host.run("ss --kill --tcp --numeric state established dst " + to + " >/dev/null 2>&1");
}

void prepare_new_namespace() {
  // Otherwise an IPv6 address is unusable for its first second.
  std::ofstream("/proc/sys/net/ipv6/conf/default/accept_dad") << 0;
  const int control = checked(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
  ifreq request{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  checked(ioctl(control, SIOCSIFFLAGS, &request), "bringing lo up");
  close(control);
}

}  // namespace

void enter_private_network() {
  Host::machine();
  is_private = unshare(CLONE_NEWNET) == 0;
  if (is_private) {
    prepare_new_namespace();
  } else {
    setenv("WEFT_INTERFACES", "lo", 1);
  }
}

bool can_make_hosts() { return is_private; }

bool has_ipv6() {
  const int probe = socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in6 address{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  const bool bound = bind(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  close(probe);
  return bound;
}

std::uint16_t free_port() {
  const int probe = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  checked(bind(probe, reinterpret_cast<sockaddr*>(&address), size), "bind");
  checked(getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  close(probe);
  return ntohs(address.sin_port);
}

std::string loopback_port() { return "127.0.0.1:" + std::to_string(free_port()); }

Host::Host() {
  const Host before(current_namespace());
  checked(unshare(CLONE_NEWNET), "unshare");
  fd_ = current_namespace();
  prepare_new_namespace();
  checked(setns(before.fd_, CLONE_NEWNET), "setns");
}

Host::~Host() { close(fd_); }

const Host& Host::machine() {
  static const Host first(current_namespace());
  return first;
}

void Host::ip(const std::string& commands) const { run("ip -batch -", commands + "\n"); }

void Host::run(const std::string& command, const std::string& input) const {
  const Inside inside(*this);
  FILE* const pipe = popen(("PATH=$PATH:/usr/sbin:/sbin exec " + command).c_str(), "we");
  if (pipe == nullptr) checked(-1, "popen");
  std::fputs(input.c_str(), pipe);
  if (pclose(pipe) != 0) throw std::runtime_error("this failed: " + command + "\n" + input);
}

void Host::set(const std::string& name, const std::string& value) const {
  const Inside inside(*this);
  if (!(std::ofstream("/proc/sys/net/" + name) << value << std::flush)) throw std::runtime_error("cannot set " + name);
}

void Host::plug(const Host& other, const std::string& name) const {
  // The kernel takes up to a second to notice the carrier of a pair whose ends have the same index.
  static int index = 1000;
  index += 2;
  ip("link add name " + name + " index " + std::to_string(index) + " up type veth peer name " + name + " index " +
     std::to_string(index + 1) + " netns /proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(other.fd_));
  other.ip("link set " + name + " up");
}

void Host::drop_packets_to(const std::string& address, const std::string& device) const {
  ip("neigh replace " + address + " lladdr 02:00:00:00:00:01 nud permanent dev " + device);
}

Inside::Inside(const Host& host) : before_(current_namespace()) {
  if (is_private) checked(setns(host.fd_, CLONE_NEWNET), "setns");
}

Inside::~Inside() {
  if (is_private) setns(before_.fd_, CLONE_NEWNET);
}

void LabCables::cut(std::size_t path, Cut how) const {
  for (const std::string& device : lab_devices(path, how)) {
    Host::machine().run("tc qdisc add dev " + device + " root netem loss 100%");
  }
}

void LabCables::restore(std::size_t path, Cut how) const {
  for (const std::string& device : lab_devices(path, how)) Host::machine().run("tc qdisc del dev " + device + " root");
}

void LabCables::reset(std::size_t /*path*/, End /*end*/) const {
  if (access("/run/lab", F_OK) != 0) throw std::runtime_error("this is not tools/rdma-lab's guest");
  reset_connections(Host::machine(), "127.0.0.1");
}

TwoHosts::TwoHosts(std::size_t count) : Cables(count) {
  for (const Host* host : {&near, &far}) {
    if (has_ipv6()) host->set("ipv6/conf/default/disable_ipv6", "1");
  }
  for (std::size_t path = 0; path < paths; ++path) {
    near.plug(far, device_of(path));
    near.ip("address add " + address_on(path, 1) + "/24 dev " + device_of(path));
    far.ip("address add " + address_on(path, 2) + "/24 dev " + device_of(path));
  }
}

void TwoHosts::partition() const {
  for (std::size_t path = 0; path < paths; ++path) cut(path, Cut::silent);
}

void TwoHosts::heal() const {
  for (std::size_t path = 0; path < paths; ++path) restore(path, Cut::silent);
}

void TwoHosts::cut(std::size_t path, Cut how) const {
  if (how == Cut::link_down) return near.ip("link set " + device_of(path) + " down");
  if (how != Cut::far_to_near) near.drop_packets_to(address_on(path, 2), device_of(path));
  if (how != Cut::near_to_far) far.drop_packets_to(address_on(path, 1), device_of(path));
}

void TwoHosts::restore(std::size_t path, Cut how) const {
  if (how == Cut::link_down) return near.ip("link set " + device_of(path) + " up");
  if (how != Cut::far_to_near) near.ip("neigh delete " + address_on(path, 2) + " dev " + device_of(path));
  if (how != Cut::near_to_far) far.ip("neigh delete " + address_on(path, 1) + " dev " + device_of(path));
}

void TwoHosts::reset(std::size_t path, End end) const {
  reset_connections(end == End::near ? near : far, address_on(path, 0) + "/24");
}

void TwoHosts::shape(std::size_t path, unsigned megabits) const {
  for (const Host* host : {&near, &far}) {
    host->run("tc qdisc replace dev " + device_of(path) + " root tbf rate " + std::to_string(megabits) +
              "mbit burst 128kb latency 20ms");
  }
}

}  // namespace weft::test
