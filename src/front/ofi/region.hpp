// A memory region. It owns its entry in its domain's registry, through which every endpoint there serves it. Every call
// needs the domain's mutex.
#pragma once

#include "front/ofi/domain.hpp"

namespace weft::provider {

class Region : public Object<fid_mr, FI_CLASS_MR> {
 public:
  Region(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags);
  ~Region();

  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);

 private:
  // Adds to its counter what peers have changed since the last call.
  void count_changes();
  // Puts it in the registry, in place of any earlier entry.
  void expose();
  int get_raw_key(const struct fi_mr_raw_attr& attributes) const;

  const Use<Domain> domain_;
  Window window_;
  Exposure exposure_;
  front::Owned<front::Region> exposed_;  // empty for a local buffer, which needs no registration
  Use<Counter> write_counter_;
  std::uint64_t counted_ = 0;
};

// fi_mr_map_raw. A raw key is the key's own bytes.
int map_raw_key(const struct fi_mr_map_raw& raw);

}  // namespace weft::provider
