// What active and passive endpoints have in common: the address to listen at, the secret, and a share in the worker
// that listens there. It needs its endpoint's mutex.
#pragma once

#include <memory>
#include <string>

#include "core/front.hpp"
#include "front/ofi/addresses.hpp"

namespace weft::provider {

// The endpoints of many connections may be on one worker, which closes with the last of them.
using SharedWorker = std::shared_ptr<const front::Owned<front::Worker>>;

// With `conversations` it is for connected endpoints.
SharedWorker open_worker(front::Context context, bool conversations, const Contact* identity = nullptr);
// The same in a context of its own, and so with its own thread and listening port.
SharedWorker open_worker(const Options& options, front::Registry registry, bool conversations);

// It gets its worker when that is first needed, so that fi_setname can come before.
class Port {
 public:
  Port(const fi_info& info, const std::string& domain_secret);

  const Format& format() const { return format_; }
  // Where to listen; of family AF_UNSPEC in Weft's own format.
  const SocketAddress& source() const { return source_; }
  void set_source(const SocketAddress& source) { source_ = source; }
  // fi_setname.
  void set_name(const void* address, std::size_t size);
  // For a context that listens there.
  Options options() const;

  const SharedWorker& shared_worker() const { return worker_; }  // null until it has one
  void set_worker(SharedWorker worker) { worker_ = std::move(worker); }
  // These two need one.
  front::Worker worker() const { return **worker_; }
  Name name() const;

 private:
  const Format format_;
  SocketAddress source_;
  std::string secret_;
  SharedWorker worker_;
};

}  // namespace weft::provider
