// Fabrics, domains and memory regions.
//
// A domain's objects share its mutex, which does nothing under FI_THREAD_DOMAIN. Event queues belong to the fabric and
// may be read by any thread, and they drive connected endpoints: so those, with their domains, share the fabric's.
#pragma once

#include <rdma/fi_domain.h>

#include <boost/unordered/unordered_flat_map.hpp>
#include <string>
#include <vector>

#include "front/ofi/addresses.hpp"
#include "front/ofi/completions.hpp"

namespace weft::provider {

class ActiveEndpoint;
class Region;

// As a base, it is made before the object that refers to it.
struct OwnMutex {
  Mutex own_mutex;
};

// For an object that has its OwnMutex. One that nothing uses can be in no other call.
template <class T>
int close_unlocked(fid* handle) {
  T& self = behind<T>(handle);
  if (self.users != 0) return -FI_EBUSY;
  delete &self;
  return 0;
}

class Fabric : private OwnMutex, public Object<fid_fabric, FI_CLASS_FABRIC> {
 public:
  explicit Fabric(void* context);

  std::vector<std::shared_ptr<void>> remains;  // of closed objects, to which the application may still hold handles
};

class Domain : private OwnMutex, public Object<fid_domain, FI_CLASS_DOMAIN> {
 public:
  Domain(Fabric& owner, const fi_info& info, void* context);

  // An endpoint takes part from when it is enabled. It serves every region, and is driven by every counter.
  void add(ActiveEndpoint& endpoint);
  void remove(ActiveEndpoint& endpoint);

  // Adds what peers have read and written to the counters that are bound for it.
  void count_accesses() {
    if (counts_accesses) [[unlikely]] {
      count_each_region();
    }
  }

  const Use<Fabric> fabric;
  const Format format;
  const std::string secret;
  std::vector<ActiveEndpoint*> endpoints;
  std::vector<Counter*> counters;
  boost::unordered_flat_map<std::uint64_t, Region*> regions;  // those that peers may reach, by key
  bool counts_accesses = false;

 private:
  void count_each_region();
};

class Region : public Object<fid_mr, FI_CLASS_MR> {
 public:
  Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags);
  ~Region();

  void expose(ActiveEndpoint& endpoint);
  void withdraw(ActiveEndpoint& endpoint);
  void count_accesses();

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);

 private:
  struct Exposure {
    ActiveEndpoint* endpoint;
    LocalRegion* exposed;
    std::uint64_t reads = 0;  // those that have been counted
    std::uint64_t writes = 0;
    std::uint64_t changing_reads = 0;
  };

  void retire();

  const Use<Domain> domain_;
  Window window_;
  std::vector<Exposure> exposures_;
  Use<Counter> write_counter_;
};

// fi_query_atomic.
int query_atomic(fi_datatype type, fi_op operation, fi_atomic_attr* attributes, std::uint64_t flags);

}  // namespace weft::provider
