// Starts the adapter_fabric process.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <stdexcept>

#include "adapter/common/descriptor.hpp"
#include "adapter/devices.hpp"

namespace weft::test::model {
namespace {

std::string launch_fabric() {
  auto [output, input] = adapter::Descriptor::pipe();
  std::string program = ADAPTER_FABRIC;
  std::string owner = std::to_string(getpid());
  const std::array<char*, 3> arguments{program.data(), owner.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  input = {};
  std::array<char, PATH_MAX> line{};
  const ssize_t size = TEMP_FAILURE_RETRY(read(output.get(), line.data(), line.size()));
  if (error == 0) TEMP_FAILURE_RETRY(waitpid(child, nullptr, 0));
  if (size <= 0) throw std::runtime_error("cannot start " + program);
  return {line.data(), static_cast<std::size_t>(size - 1)};
}

}  // namespace

std::string fabric_directory() {
  if (const char* const directory = std::getenv(fabric_variable)) return directory;
  std::string directory = launch_fabric();
  setenv(fabric_variable, directory.c_str(), 1);
  return directory;
}

}  // namespace weft::test::model
