#include "networks/site.hpp"

#include <cstdlib>
#include <stdexcept>

namespace weft::test {

void run_on(const Host& host, const std::string& command) {
  const Inside inside(host);
  if (std::system(("PATH=$PATH:/usr/sbin:/sbin; " + command).c_str()) != 0) throw std::runtime_error(command);
}

Site::Site() {
  for (const Host* host : {&client, &router, &server}) {
    if (has_ipv6()) host->set("ipv6/conf/default/disable_ipv6", "1");
  }
  const auto attach = [this](const Host& host, const std::string& device, const std::string& net) {
    router.plug(host, device);
    router.ip("address add " + net + "1/24 dev " + device);
    // The router must see packets as a wire would carry them.
    host.ip("address add " + net + "2/24 dev " + device + "\nroute add default via " + net + "1\nlink set " + device +
            " gso_max_segs 1");
  };
  attach(client, "inner", "10.78.1.");
  attach(server, "outer", "10.78.2.");
  router.set("ipv4/ip_forward", "1");
}

void Site::rules(const std::string& text, const std::string& hook) const {
  run_on(router, "nft 'flush ruleset; table ip site { chain only { type " + hook + "; " + text + "; }; }'");
}

void Site::run(const SettingMap& settings, const Body& near, const Body& far) const {
  constexpr Tag hello{0x6e110};
  const Options options{.settings = settings};
  Process other([&](Pipe& pipe) {
    const Inside inside(server);
    Side side{.worker = std::make_shared<Worker>(options), .pipe = pipe};
    pipe.write(side.worker->address().str());
    side.peer = side.worker->receive(hello, {}).get().peer;
    side.sync();
    far(side);
    if (!testing::Test::HasFailure()) side.sync();
  });
  const Inside inside(client);
  Side side{.worker = std::make_shared<Worker>(options), .pipe = other.pipe, .other = &other};
  side.other_address = other.pipe.read();
  side.peer = side.worker->connect(side.other_address);
  side.peer.send(hello, {}, {.until = Until::matched}).get();
  side.sync();
  near(side);
  if (other.running() && !testing::Test::HasFailure()) side.sync();
}

}  // namespace weft::test
