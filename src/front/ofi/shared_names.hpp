// The table of an address vector that one user's processes on a host share by name. It owns a share in a file of POSIX
// shared memory, which only that user can read, since names hold tokens. The last to close it removes it, and the
// first to open one that a crash has left starts it afresh.
//
// It is a lock among those processes. Within one, it needs the domain's mutex.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include "base/fd.hpp"
#include "base/fork.hpp"
#include "front/ofi/addresses.hpp"

namespace weft::provider {

class SharedNames {
 public:
  // Unless it `may_create` the table, another process must have that open.
  SharedNames(std::string_view name, Format format, bool may_create);
  SharedNames(const SharedNames&) = delete;
  SharedNames& operator=(const SharedNames&) = delete;
  ~SharedNames();

  // Since the last read_changes(), by somebody else. It makes no system call.
  bool has_changed() const {
    return generation_ == fork_generation() && header_->changes.load(std::memory_order_relaxed) != changes_seen_;
  }

  void lock();
  void unlock() noexcept;
  // These two need the lock, which is what orders the table's bytes. If there has been a change, `visit` is given every
  // place in turn.
  void read_changes(const std::function<void(fi_addr_t, const std::optional<Name>&)>& visit);
  void write(fi_addr_t number, const std::optional<Name>& name);

 private:
  struct Header {
    std::atomic<std::uint64_t> changes;
    std::uint64_t format;
  };
  struct Unmap {
    void operator()(Header* header) const;
  };

  void open_and_lock(bool may_create);

  const std::string path_;
  const std::uint32_t generation_ = fork_generation();
  Fd file_;
  std::unique_ptr<Header, Unmap> header_;
  std::uint64_t changes_seen_ = 0;
};

}  // namespace weft::provider
