#include "open_mpi.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "base/fd.hpp"

namespace weft::tool {
namespace {

bool is_program(const std::filesystem::path& path) { return access(path.c_str(), X_OK) == 0; }

// The folder that execvp() would take `command` from.
std::optional<std::filesystem::path> folder_of(const std::filesystem::path& command) {
  if (command.has_parent_path()) return command.parent_path();
  const char* const search = std::getenv("PATH");
  std::istringstream folders(search == nullptr ? "" : search);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_program(folder / command)) return folder;
  }
  return {};
}

// What `program` prints when it is given `argument`; nothing if it cannot start.
std::string output_of(std::string program, std::string argument) {
  std::array<int, 2> ends{};
  const Fd reader("pipe2", [&] { return pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1; });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const std::array<char*, 3> words{program.data(), argument.data(), nullptr};
  pid_t child = 0;
  const bool started = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = read(reader.get(), piece.data(), piece.size())) > 0;) {
    output.append(piece.data(), static_cast<std::size_t>(size));
  }
  if (started) waitpid(child, nullptr, 0);
  return output;
}

}  // namespace

std::optional<bool> open_mpi_has_ucx(const std::string& launcher) {
  const std::filesystem::path name = std::filesystem::path(launcher).stem();  // Debian has mpirun.openmpi
  if (name != "mpirun" && name != "mpiexec" && name != "orterun" && name != "oshrun") return {};
  const std::optional<std::filesystem::path> folder = folder_of(launcher);
  if (!folder) return {};
  // Since version 4, OpenSHMEM is built only with UCX. That saves asking, which takes a third of a second.
  if (is_program(*folder / "oshmem_info")) return true;
  const std::string components = output_of(*folder / "ompi_info", "--parsable");
  if (components.find("mca:pml:") == std::string::npos) return {};
  return components.find("mca:pml:ucx:") != std::string::npos;
}

}  // namespace weft::tool
