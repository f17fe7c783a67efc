// What the tests of deployment share.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>

#include "connect/address.hpp"
#include "support/network.hpp"
#include "support/pair.hpp"

namespace weft::test {

using Strings = std::vector<std::string>;

inline Contact contact_of(const Worker& worker) { return Contact::parse(worker.address().str()); }

inline Strings hosts_of(const Worker& worker) {
  Strings hosts;
  for (const SocketAddress& candidate : contact_of(worker).candidates) hosts.push_back(candidate.host());
  return hosts;
}

// The link that carried a message, or why none did.
inline std::string link_to(const Address& address, Options options = {}) {
  Worker worker(std::move(options));
  const Peer peer = worker.connect(address);
  return peer.send(Tag{1}, {}, {.until = Until::delivered}).wait().error ? peer.explain() : std::string(peer.link());
}

inline Thrown failure_to_start(const SettingMap& settings) {
  return thrown([&] { Worker({.settings = settings}); });
}

inline std::string logged_by(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  action();
  return testing::internal::GetCapturedStderr();
}

// This process is on a host of its own, whose interfaces have no link-local addresses and lead to `outside`.
class OwnHost : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_HOSTS();
    if (!has_ipv6()) GTEST_SKIP() << "this machine has no IPv6";
    outside.emplace();
    inside_.emplace(host.emplace());
    host->set("ipv6/conf/default/addr_gen_mode", "1");
  }

  void add_interface(const std::string& name, const Strings& addresses) const {
    host->plug(*outside, name);
    const std::string command = "address add dev " + name + " local ";
    for (const std::string& address : addresses) host->ip(command + address);
  }

  std::optional<Host> host, outside;

 private:
  std::optional<Inside> inside_;
};

}  // namespace weft::test
