// Descriptors that are copied, closed, inherited, passed on or given to stdio.
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <filesystem>

#include "sockets/rig.hpp"
#include "support/pace.hpp"
#include "support/process.hpp"

namespace weft::test {
namespace {

std::vector<int> hidden_descriptors() {
  std::vector<int> fds;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code error;
    if (read_symlink(entry.path(), error).string().starts_with("/memfd:weft-"))
      fds.push_back(std::stoi(entry.path().filename()));
  }
  return fds;
}

class Handovers : public Upgraded {
 protected:
  // What `sed`, which uses stdio, prints of the first two lines if `far` is its standard input.
  std::string two_lines_by_sed(std::vector<std::string> variables, bool closes_the_rest = false) const {
    std::array<int, 2> output{};
    must(pipe2(output.data(), O_CLOEXEC), "pipe2");
    posix_spawn_file_actions_t actions{};
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, far, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    if (closes_the_rest) posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    std::vector<char*> environment;
    environment.reserve(variables.size() + 1);
    for (std::string& variable : variables) environment.push_back(variable.data());
    environment.push_back(nullptr);
    std::array<const char*, 3> words{"sed", "2q"};
    pid_t child = 0;
    EXPECT_EQ(posix_spawnp(&child, "sed", &actions, nullptr, const_cast<char**>(words.data()), environment.data()), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(output[1]);
    waitpid(child, nullptr, 0);
    std::string text(100, '\0');
    text.resize(must(read(output[0], text.data(), text.size()), "read"));
    return text;
  }
};

TEST_F(Handovers, HiddenDescriptorsSurviveTheProgramsCleaning) {
  const std::vector<int> hidden = hidden_descriptors();
  ASSERT_GE(hidden.size(), 4U);
  EXPECT_EQ(outcome(close(hidden[0])), "EBADF");
  EXPECT_EQ(outcome(fcntl(hidden[0], F_GETFD)), "EBADF");
  closefrom(std::max(near, far) + 1);
  EXPECT_EQ(hidden_descriptors(), hidden);
  if (dup2(STDERR_FILENO, hidden[0]) >= 0) {
    EXPECT_EQ(close(hidden[0]), 0);
  }
  EXPECT_EQ(hidden_descriptors().size(), hidden.size());
  close(std::exchange(near, -1));
  close(std::exchange(far, -1));
  EXPECT_EQ(hidden_descriptors().size(), hidden.size() - 4);
}

TEST(HiddenDescriptors, LieAboveALowLimit) {
  in_forked_child([] {
    const std::size_t before = hidden_descriptors().size();
    rlimit limit{64, 1024};
    ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_EQ(read_text(connected_pair()[0]), "EAGAIN");
    EXPECT_EQ(hidden_descriptors().size(), before + 4);
    for (const int fd : hidden_descriptors()) EXPECT_GE(fd, 64);
    ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
    EXPECT_EQ(limit.rlim_cur, 64U);
  });
}

TEST_F(Handovers, AStreamReadsTheRingFirst) {
  put_in_ring("one\n");
  put_in_tcp("two\n");
  FILE* const stream = fdopen(std::exchange(far, -1), "r+");
  std::array<char, 16> line{};
  EXPECT_STREQ(std::fgets(line.data(), line.size(), stream), "one\n");
  EXPECT_STREQ(std::fgets(line.data(), line.size(), stream), "two\n");
  std::fputs("1", stream);
  std::fflush(stream);
  ASSERT_EQ(write(fileno(stream), "2", 1), 1);
  EXPECT_EQ(std::fclose(stream), 0);
  EXPECT_EQ(read_text(near, MSG_WAITALL), "12");
}

// A memory stream has no descriptor, but that field may hold anything.
TEST_F(Handovers, ClosingAMemoryStreamLeavesSocketsAlone) {
  put_in_ring("a");
  char* text = nullptr;
  std::size_t size = 0;
  FILE* const stream = open_memstream(&text, &size);
  stream->_fileno = far;
  std::fclose(stream);
  std::free(text);
  EXPECT_EQ(read_text(far), "a");
}

TEST_F(Handovers, ANewProgramsStdinReadsTheRingFirst) {
  if (sanitized) GTEST_SKIP() << "sed is not sanitized";
  put_in_ring("one\n");
  put_in_tcp("two\n");
  EXPECT_EQ(two_lines_by_sed(preload_environment()), "one\ntwo\n");
}

TEST_F(Handovers, AProgramWithoutTheLibraryGetsAnEmptyRingsConnection) {
  put_in_ring("zero\n");
  EXPECT_EQ(read_text(far), "zero\n");
  put_in_tcp("one\ntwo\n");
  EXPECT_EQ(two_lines_by_sed({}), "one\ntwo\n");
}

TEST_F(Handovers, BytesThatAProgramWithoutTheLibraryWouldMissCauseAReset) {
  put_in_ring("one\n");
  put_in_tcp("two\nthree\n");
  EXPECT_EQ(two_lines_by_sed({}), "");
  EXPECT_EQ(read_text(near, 0), "ECONNRESET");
}

TEST_F(Handovers, SoDoBytesWhoseRingASpawnCloses) {
  if (sanitized) GTEST_SKIP() << "sed is not sanitized";
  put_in_ring("one\n");
  put_in_tcp("two\nthree\n");
  EXPECT_EQ(two_lines_by_sed(preload_environment(), true), "");
  EXPECT_EQ(read_text(near, 0), "ECONNRESET");
}

TEST_F(Handovers, SoDoBytesThatStdCinWouldMiss) {
  put_in_ring("one\n");
  in_forked_child([&] { ASSERT_EQ(dup2(far, STDIN_FILENO), STDIN_FILENO); });
  EXPECT_EQ(read_text(near, 0), "ECONNRESET");
}

TEST_F(Handovers, SoDoBytesOfASocketThatIsSentAway) {
  put_in_ring("one\n");
  put_in_tcp("two\n");
  EXPECT_EQ(read_text(pass_in_message(far)), "ECONNRESET");
  EXPECT_EQ(read_text(near, 0), "ECONNRESET");
}

TEST_F(Handovers, ACommandThatMerelyInheritsTheSocketTakesNothing) {
  put_in_ring("a");
  ASSERT_EQ(fcntl(far, F_SETFD, 0), 0);
  EXPECT_EQ(std::system("true"), 0);
  EXPECT_EQ(read_text(far), "a");
  for (const int fd : hidden_descriptors()) {
    EXPECT_FALSE(std::system(("test -e /proc/self/fd/" + std::to_string(fd)).c_str()) == 0);
  }
}

TEST_F(Handovers, ASandboxSeesOnlyTheProgramsOwnCalls) {
  if (sanitized) GTEST_SKIP() << "the sanitizers make calls of their own";
  put_in_ring("ab");
  const pid_t child = fork();
  if (child == 0) {
    std::vector<sock_filter> filter{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
    for (const unsigned call : {SYS_read, SYS_write, SYS_ppoll, SYS_exit_group}) {
      filter.insert(filter.end(), {BPF_JUMP(BPF_JMP | BPF_JEQ, call, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)});
    }
    filter.push_back(BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS));
    const sock_fprog program{static_cast<unsigned short>(filter.size()), filter.data()};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
      _exit(1);
    pollfd one{far, POLLIN, 0};
    for (char byte = 0; ppoll(&one, 1, nullptr, nullptr) == 1 && read(far, &byte, 1) == 1 && write(far, &byte, 1) == 1;)
      continue;
    _exit(0);
  }
  EXPECT_EQ(read_text(near, MSG_WAITALL, 2), "ab");
  ASSERT_EQ(write(near, "c", 1), 1);
  EXPECT_EQ(read_text(near, 0), "c");
  shutdown(near, SHUT_WR);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace weft::test
