// What active and passive endpoints share: an engine and its name.
#pragma once

#include <memory>
#include <string>

#include "core/engine.hpp"
#include "front/ofi/addresses.hpp"

namespace weft::provider {

// The engine starts when it is first needed, so that fi_setname can come before.
class Port {
 public:
  Port(const fi_info& info, const std::string& domain_secret);

  Engine& start();
  void stop() { engine.reset(); }
  void set_name(const void* address, std::size_t size);
  Name name();

  const Format format;
  SocketAddress source;  // where to listen; of family AF_UNSPEC in Weft's own format
  std::shared_ptr<Engine> engine;

 private:
  std::string secret_;
};

}  // namespace weft::provider
