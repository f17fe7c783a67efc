// Restarts a launcher under `weft run`, if that was given only a script or a wrapper. The right variables depend on the
// launcher's MPI, options and programs, which nobody knows before it starts.
#include <dlfcn.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "preload/launchers.hpp"

namespace weft::tool {
namespace {

using Path = std::array<char, PATH_MAX>;

// This file is PREFIX/lib/weft/libweft-run.so.
bool find_command(Path& command) {
  Dl_info self{};
  if (dladdr(reinterpret_cast<void*>(&find_command), &self) == 0) return false;
  const auto folder = static_cast<int>(basename(self.dli_fname) - self.dli_fname);
  const int size = std::snprintf(command.data(), command.size(), "%.*s../../bin/weft", folder, self.dli_fname);
  return size > 0 && size < PATH_MAX;
}

// glibc gives a constructor the arguments of main(). If this returns, the launcher runs with the variables that it has.
[[gnu::constructor]] void intercept_launcher(int count, char** arguments) {
  if (count < 1 || !is_launcher_name(program_invocation_short_name) || std::getenv(pending_variable) == nullptr) return;
  if (getauxval(AT_BASE) == 0) return;  // the loader was run by hand, and is what /proc/self/exe names
  Path launcher{};
  Path command{};
  if (realpath("/proc/self/exe", launcher.data()) == nullptr || !find_command(command)) return;

  const std::array<const char*, 3> prefix{command.data(), "run", "--"};
  auto** const words = static_cast<const char**>(std::calloc(prefix.size() + count + 1, sizeof(char*)));
  if (words == nullptr) return;
  std::copy_n(arguments, count, std::ranges::copy(prefix, words).out);
  if (setenv(intercepted_variable, launcher.data(), 1) == 0) execv(command.data(), const_cast<char**>(words));
  unsetenv(intercepted_variable);
  std::free(words);
}

}  // namespace
}  // namespace weft::tool
