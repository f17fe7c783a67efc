#include "support/system.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <thread>
#include <vector>

#include "support/process.hpp"

#ifdef WEFT_SANITIZED
extern "C" std::size_t __sanitizer_get_current_allocated_bytes();
#endif

namespace weft::test {
namespace {

int install_filter(std::span<sock_filter> code, unsigned flags) {
  checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  const sock_fprog program{static_cast<unsigned short>(code.size()), code.data()};
  return checked(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program), "seccomp");
}

// Counts one system call, and lets it go on.
void pass_one(int listener, SystemCalls& calls) {
  seccomp_notif call{};
  if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) return;
  ++calls.all;
  if (call.data.nr == SYS_sched_yield) ++calls.yields;
  for (const int number : {SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise}) {
    if (call.data.nr == number) ++calls.for_memory;
  }
  seccomp_notif_resp answer{.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
  ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

std::vector<int> socket_descriptors() {
  std::vector<int> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (entry.is_socket(closed)) found.push_back(std::stoi(entry.path().filename()));
  }
  return found;
}

std::chrono::nanoseconds read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

}  // namespace

std::size_t open_descriptors() {
  return static_cast<std::size_t>(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
}

std::size_t open_sockets() { return socket_descriptors().size(); }

std::set<std::uint16_t> listening_ports() {
  std::set<std::uint16_t> ports;
  for (const int fd : socket_descriptors()) {
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0) continue;
    sockaddr_in6 address{};  // IPv4 has its port at the same offset
    size = sizeof address;
    getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
    if (address.sin6_family == AF_INET || address.sin6_family == AF_INET6) ports.insert(ntohs(address.sin6_port));
  }
  return ports;
}

std::size_t running_threads() {
  // ThreadSanitizer starts a thread of its own with the program's first.
  std::thread([] {}).join();
  // A thread that has been joined may still be listed, but then it has the kernel's flag PF_EXITING.
  constexpr unsigned exiting = 4;
  std::size_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string line;
    if (!std::getline(std::ifstream(task.path() / "stat"), line)) continue;
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string flags;
    for (int field = 3; field <= 9; ++field) fields >> flags;
    if ((std::stoul(flags) & exiting) == 0) ++count;
  }
  return count;
}

std::size_t resident_bytes() {
  std::size_t all = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> all >> resident;
  return resident * static_cast<std::size_t>(getpagesize());
}

std::size_t heap_bytes() {
#ifdef WEFT_SANITIZED
  return __sanitizer_get_current_allocated_bytes();
#else
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
#endif
}

std::chrono::nanoseconds cpu_time() { return read_clock(CLOCK_PROCESS_CPUTIME_ID); }

std::chrono::nanoseconds thread_cpu_time() { return read_clock(CLOCK_THREAD_CPUTIME_ID); }

std::map<std::uint64_t, std::size_t> shared_mappings(const std::string& pid) {
  std::map<std::uint64_t, std::size_t> lengths;
  std::ifstream maps("/proc/" + pid + "/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:") == std::string::npos) continue;
    std::size_t begin = 0, end = 0, offset = 0;
    std::uint64_t inode = 0;
    std::string skipped;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end >> skipped >> offset >> skipped >> std::dec >> inode;
    lengths[inode] = std::max(lengths[inode], offset + end - begin);
  }
  return lengths;
}

void deny_system_call(long number, int error) {
  sock_filter code[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, static_cast<std::uint32_t>(number), 0, 1),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | static_cast<std::uint32_t>(error)),
                        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  install_filter(code, 0);
}

void watch_system_calls(const std::function<void(const SystemCalls&)>& body) {
  SystemCalls calls;
  std::atomic<int> listener = -1;
  const std::jthread watched([&] {
    sock_filter code[] = {BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)};
    listener = install_filter(code, SECCOMP_FILTER_FLAG_NEW_LISTENER);
    body(calls);
  });
  while (listener < 0) std::this_thread::yield();
  // The listener hangs up when the thread has ended.
  for (pollfd event{.fd = listener, .events = POLLIN}; (event.revents & POLLHUP) == 0;) {
    if (poll(&event, 1, -1) > 0 && (event.revents & POLLIN) != 0) pass_one(listener, calls);
  }
  close(listener);
}

}  // namespace weft::test
