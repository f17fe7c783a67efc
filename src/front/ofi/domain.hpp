// A domain. It owns a registry of regions and a context of the core's, and knows its endpoints and counters.
//
// A domain's objects share its mutex, which does nothing under FI_THREAD_DOMAIN. Event queues belong to the fabric and
// may be read by any thread, and they drive connected endpoints: so those, with their domains, share the fabric's.
#pragma once

#include <rdma/fi_domain.h>

#include <string>
#include <vector>

#include "front/ofi/completions.hpp"
#include "front/ofi/fabric.hpp"

namespace weft::provider {

class ActiveEndpoint;

class Domain : private OwnMutex, public Object<fid_domain, FI_CLASS_DOMAIN> {
 public:
  Domain(Fabric& owner, const fi_info& info, void* context);

  front::Registry registry() const { return *registry_; }
  // A worker for one endpoint alone. It is in the domain's context unless it needs another port or secret.
  SharedWorker open_worker(const Options& options);

  // An endpoint takes part from when it is enabled, and every counter then drives it.
  void add(ActiveEndpoint& endpoint);
  void remove(ActiveEndpoint& endpoint);
  const std::vector<ActiveEndpoint*>& endpoints() const { return endpoints_; }
  void add(Counter& counter);
  void remove(Counter& counter) { std::erase(counters_, &counter); }
  AccessCounts& access_counts() const { return access_counts_; }

  const Use<Fabric> fabric;
  const Format format;
  const std::string secret;

 private:
  AccessCounts own_counts_;
  AccessCounts& access_counts_;  // the fabric's, if the mutex is
  const front::Owned<front::Registry> registry_;
  front::Owned<front::Context> context_;  // opened for its first worker
  std::vector<ActiveEndpoint*> endpoints_;
  std::vector<Counter*> counters_;
};

// fi_query_atomic.
int query_atomic(fi_datatype type, fi_op operation, fi_atomic_attr* attributes, std::uint64_t flags);

}  // namespace weft::provider
