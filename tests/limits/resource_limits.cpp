// Every limit of getrlimit(2). Under each, a worker works, or gives an error that names it.
#include <linux/capability.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>

#include "limits/trial.hpp"

namespace weft::test {
namespace {

class ResourceLimit : public testing::Test {
 protected:
  void SetUp() override {
    if (sanitized) GTEST_SKIP() << "a sanitizer needs these resources itself";
  }

  static void set(int resource, rlim_t value) {
    const rlimit limit{value, value};
    checked(setrlimit(resource, &limit), "setrlimit");
  }

  // They lift some of the limits.
  static void drop_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3]{};
    checked(syscall(SYS_capset, &header, none), "capset");
  }

  // In bytes; `field` is one of /proc/self/status.
  static rlim_t in_use(const std::string& field) {
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != field + ":") continue;
    rlim_t size = 0;
    status >> size;
    return size * kib;
  }

  static constexpr uid_t nobody = 65534;
};

TEST_F(ResourceLimit, ThoseThatWeftDoesNotNeedMayBeZero) {
  for (const char* const links : {"shm", "tcp", "udp"}) {
    const auto hinder = [] {
      for (const int resource : {RLIMIT_CORE, RLIMIT_LOCKS, RLIMIT_MEMLOCK, RLIMIT_MSGQUEUE, RLIMIT_NICE, RLIMIT_RSS,
                                 RLIMIT_RTPRIO, RLIMIT_RTTIME, RLIMIT_SIGPENDING}) {
        set(resource, 0);
      }
      set(RLIMIT_CPU, 10);
      drop_capabilities();
    };
    EXPECT_TRUE(run_trial({.links = links, .hinder = hinder}).worked()) << links;
  }
}

TEST_F(ResourceLimit, DescriptorsFromNoneUpward) {
  constexpr rlim_t plenty = 32;
  for (const char* const links : {"shm,tcp", "tcp", "udp"}) {
    rlim_t limit = 0;
    for (; limit < plenty; ++limit) {
      const Verdict verdict = run_trial({.links = links, .hinder = [=] { set(RLIMIT_NOFILE, limit); }});
      EXPECT_TRUE(verdict.worked_or_named({"RLIMIT_NOFILE", "ulimit -n"})) << links << " with " << limit;
      if (verdict.error.empty() && std::string_view(links).starts_with(verdict.link)) break;
    }
    EXPECT_LT(limit, plenty) << links;
  }
}

// As a sandbox does once its program is set up. poll() then refuses even the descriptors that are open.
TEST_F(ResourceLimit, NoMoreDescriptorsLeavesConnectionsWorking) {
  for (const char* const links : {"shm", "tcp", "udp"}) {
    EXPECT_TRUE(run_trial({.links = links, .hinder_later = [] { set(RLIMIT_NOFILE, 0); }}).worked()) << links;
  }
}

TEST_F(ResourceLimit, FileSizeOnlyTakesSharedMemoryAway) {
  for (const rlim_t limit : {0 * kib, 4 * kib, 100 * kib, 1000 * kib, 64 * mib}) {
    const Verdict verdict = run_trial({.hinder = [=] { set(RLIMIT_FSIZE, limit); }});
    EXPECT_TRUE(verdict.worked()) << limit;
    if (limit == 0 || limit == 64 * mib) {
      EXPECT_EQ(verdict.link, limit == 0 ? "tcp" : "shm");
    }
  }
  const Verdict verdict = run_trial({.links = "shm", .hinder = [] { set(RLIMIT_FSIZE, 0); }});
  EXPECT_TRUE(verdict.survived());
  EXPECT_TRUE(mentions(verdict.error, "RLIMIT_FSIZE"));
}

TEST_F(ResourceLimit, NoThreadIsAnErrorThatNamesTheLimit) {
  const Verdict verdict = run_trial({.hinder = [] {
    if (geteuid() == 0) checked(setuid(nobody), "setuid");
    set(RLIMIT_NPROC, 1);
  }});
  EXPECT_TRUE(verdict.survived());
  EXPECT_TRUE(mentions(verdict.error, "ulimit -u"));
}

// glibc reads RLIMIT_STACK when a program starts, and makes it the default for threads.
TEST_F(ResourceLimit, TheKeepersStackDoesNotDependOnTheLimit) {
  for (const std::size_t size : {static_cast<std::size_t>(PTHREAD_STACK_MIN), std::size_t{1} << 50}) {
    const auto hinder = [=] {
      pthread_attr_t attributes;
      pthread_attr_init(&attributes);
      checked(-pthread_attr_setstacksize(&attributes, size), "pthread_attr_setstacksize");
      checked(-pthread_setattr_default_np(&attributes), "pthread_setattr_default_np");
      set(RLIMIT_STACK, 128 * kib);
    };
    EXPECT_TRUE(run_trial({.hinder = hinder}).worked()) << size;
  }
}

TEST_F(ResourceLimit, AddressSpaceAndDataFromNoneUpward) {
  for (const auto& limit : {std::pair{RLIMIT_AS, "VmSize"}, std::pair{RLIMIT_DATA, "VmData"}}) {
    const auto with = [&](rlim_t more) {
      return run_trial({.hinder = [&] { set(limit.first, in_use(limit.second) + more); }});
    };
    for (rlim_t more = 0; more < 16 * mib; more += (256 * kib) + (more / 4)) {
      EXPECT_TRUE(with(more).worked_or_named({"bad_alloc", "memory"})) << limit.second << " + " << more;
    }
    EXPECT_TRUE(with(256 * mib).worked()) << limit.second;
  }
}

// A program that locks all of its memory is charged for each mapping.
TEST_F(ResourceLimit, LockedMemory) {
  for (const rlim_t limit : {1 * mib, 3 * mib, 4 * mib, 8 * mib}) {
    if (rlimit allowed{}; getrlimit(RLIMIT_MEMLOCK, &allowed) != 0 || allowed.rlim_max < limit) break;
    const auto hinder = [=] {
      set(RLIMIT_MEMLOCK, limit);
      drop_capabilities();
      checked(mlockall(MCL_FUTURE | MCL_ONFAULT), "mlockall");
    };
    EXPECT_TRUE(run_trial({.hinder = hinder}).worked_or_named({"bad_alloc", "memory"})) << limit;
  }
}

}  // namespace
}  // namespace weft::test
