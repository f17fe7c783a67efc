// An address vector. It owns a table of names by fi_addr_t, which for one with a name is a copy of what its processes
// share. Every call needs its domain's mutex.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "front/ofi/addresses.hpp"
#include "front/ofi/shared_names.hpp"

namespace weft::provider {

class Domain;

// A table, which serves as a map too. An address is only stored here; an endpoint dials it on first use.
class AddressVector : public Object<fid_av, FI_CLASS_AV> {
 public:
  AddressVector(Domain& owner, fi_av_attr& attributes, void* context);

  const Name& at(fi_addr_t address) const;  // refuses one that is not in use
  // Where the worker with this public id stands, or FI_ADDR_NOTAVAIL. Only Weft's own format has one.
  fi_addr_t find(std::uint64_t worker) const;
  // The two parts of what fi_rx_addr has made.
  fi_addr_t number_of(fi_addr_t address) const { return address & (~fi_addr_t{0} >> context_bits_); }
  std::size_t receive_context_of(fi_addr_t address) const {
    return context_bits_ != 0 ? address >> (64 - context_bits_) : 0;
  }

  bool is_shared() const { return shared_.has_value(); }
  // Takes in what other processes have changed.
  void refresh() {
    if (shared_ && shared_->has_changed()) [[unlikely]] {
      lock_and_refresh();
    }
  }

  int insert(const void* addresses, std::size_t count, fi_addr_t* numbers, std::uint64_t flags, void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* number, std::uint64_t flags, void* context);
  int remove(fi_addr_t* numbers, std::size_t count, std::uint64_t flags);
  int lookup(fi_addr_t number, void* address, std::size_t* room);

  const Use<Domain> domain;
  const Format format;

 private:
  std::unique_lock<SharedNames> lock_and_refresh();
  void check_writable() const;
  fi_addr_t add(const Name& name);
  void set(fi_addr_t number, const std::optional<Name>& name);

  const int context_bits_;
  const bool read_only_;
  std::optional<SharedNames> shared_;
  std::vector<fi_addr_t> map_;  // what map_addr points to
  std::vector<std::optional<Name>> names_;
  std::set<fi_addr_t> free_;
  std::set<std::pair<std::uint64_t, fi_addr_t>> by_worker_;  // one worker may have several numbers
};

}  // namespace weft::provider
