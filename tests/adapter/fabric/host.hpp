// The fabric's view of one process: its memory, registrations, receives, completion queues and event pipes.
#pragma once

#include <sys/types.h>

#include <deque>
#include <map>
#include <span>

#include "adapter/common/descriptor.hpp"
#include "adapter/common/ring.hpp"

namespace weft::test::adapter {

class Host {
 public:
  explicit Host(pid_t pid) : pid_(pid) {}

  void add(const AddPipe& command, Descriptor pipe);
  void add(const AddCq& command, const Descriptor& memory);
  void add(const Region& region) { regions_[region.key] = region; }
  void deregister(std::uint32_t key) { regions_.erase(key); }
  void destroy(Id id);

  std::deque<Receive>& receives(Id queue) { return receives_[queue]; }
  void complete(Id cq, const Completion& completion);
  void raise(Id pipe, const Event& event);

  // As Region::find().
  std::uint64_t find(Id domain, const ibv_sge& piece, unsigned access) const;
  // These return false if the process has died.
  bool read(std::uint64_t address, std::span<std::byte> bytes) const;
  bool write(std::uint64_t address, std::span<std::byte> bytes) const;

  bool held = false;  // its posted work waits

 private:
  struct Cq {
    Cq(const AddCq& command, int memory) : ring(memory, command.capacity), channel(command.channel) {}
    Ring ring;
    Id channel;
  };

  pid_t pid_;
  std::map<Id, Descriptor> pipes_;
  std::map<Id, Cq> cqs_;
  std::map<Id, std::deque<Receive>> receives_;
  std::map<std::uint32_t, Region> regions_;
};

}  // namespace weft::test::adapter
