// What the kernel knows of this process, and ways to watch or hinder its system calls.
#pragma once

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

namespace weft::test {

std::size_t open_descriptors();
std::size_t open_sockets();
std::set<std::uint16_t> listening_ports();  // of TCP
std::size_t running_threads();
std::size_t resident_bytes();
std::size_t heap_bytes();             // allocated and not yet freed
std::chrono::nanoseconds cpu_time();  // of all threads
std::chrono::nanoseconds thread_cpu_time();
// The mapped length of each memfd of process `pid`, by inode.
std::map<std::uint64_t, std::size_t> shared_mappings(const std::string& pid = "self");

// From now on that system call fails with `error`, in this thread and those that it starts.
void deny_system_call(long number, int error = EPERM);

struct SystemCalls {
  std::atomic<std::size_t> all = 0;
  std::atomic<std::size_t> for_memory = 0;  // those that an allocator makes
  std::atomic<std::size_t> yields = 0;
};
// Runs `body` on a new thread, and counts that thread's system calls as it makes them.
void watch_system_calls(const std::function<void(const SystemCalls&)>& body);

}  // namespace weft::test
