// Implements Host.
#include "adapter/fabric/host.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace weft::test::adapter {
namespace {

// Returns the number of bytes before the first page that is missing, or -1 if the process has died.
ssize_t reach(decltype(process_vm_readv)* call, pid_t pid, std::uint64_t address, std::span<std::byte> bytes) {
  const iovec here{bytes.data(), bytes.size()};
  const iovec there{reinterpret_cast<void*>(address), bytes.size()};
  const ssize_t count = bytes.empty() ? 0 : call(pid, &here, 1, &there, 1, 0);
  if (count >= 0 || errno == ESRCH) return count;
  if (errno == EFAULT) return 0;
  throw std::system_error(errno, std::generic_category(), "reaching the memory of a process");
}

}  // namespace

void Host::add(const AddPipe& command, Descriptor pipe) {
  fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
  pipes_[command.id] = std::move(pipe);
}

void Host::add(const AddCq& command, const Descriptor& memory) { cqs_.try_emplace(command.id, command, memory.get()); }

void Host::destroy(Id id) {
  pipes_.erase(id);
  cqs_.erase(id);
  receives_.erase(id);
}

void Host::complete(Id cq, const Completion& completion) {
  Cq& queue = cqs_.at(cq);
  if (queue.ring.push(completion)) raise(queue.channel, {.object = cq});
}

void Host::raise(Id pipe, const Event& event) {
  const auto found = pipes_.find(pipe);
  if (found == pipes_.end()) return;
  [[maybe_unused]] const ssize_t written = ::write(found->second.get(), &event, sizeof event);
}

std::uint64_t Host::find(Id domain, const ibv_sge& piece, unsigned access) const {
  const auto found = regions_.find(piece.lkey);
  return found == regions_.end() ? 0 : found->second.find(domain, piece, access);
}

bool Host::read(std::uint64_t address, std::span<std::byte> bytes) const {
  const ssize_t count = reach(process_vm_readv, pid_, address, bytes);
  if (count >= 0) std::ranges::fill(bytes.subspan(count), std::byte{0xdb});
  return count >= 0;
}

bool Host::write(std::uint64_t address, std::span<std::byte> bytes) const {
  return reach(process_vm_writev, pid_, address, bytes) >= 0;
}

}  // namespace weft::test::adapter
