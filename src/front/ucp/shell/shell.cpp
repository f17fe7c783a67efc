// libucp.so.0. It is preloaded into every process of a job, shells and ssh included, so it needs only libc and does
// nothing until it is called. By then the program has loaded its own libraries, and the engine displaces none.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "base/forward.hpp"
#include "front/ucp/shell/functions.hpp"

namespace weft::ucp {
namespace {

using Path = std::array<char, PATH_MAX + NAME_MAX + 2>;
using Lookup = decltype(&weft_ucp_function);

std::atomic<Lookup> engine = nullptr;
std::atomic<bool> complained = false;

void complain(const char* subject, const char* why) {
  if (complained.exchange(true)) return;
  std::fprintf(stderr, "weft: libucp.so.0 cannot use its engine, " WEFT_ENGINE ": %s%s%s\n", subject,
               *why == '\0' ? "" : ": ", why);
}

void append(Path& directory, const char* file) {
  const std::size_t size = std::strlen(directory.data());
  std::snprintf(directory.data() + size, directory.size() - size, "/%s", file);
}

// The name under which this file was loaded. If that was relative, the loader knows the directory that it meant then.
Path own_path() {
  Dl_info info{};
  void* handle = nullptr;
  Path path{};
  if (dladdr1(&engine, &info, &handle, RTLD_DL_LINKMAP) == 0) return path;
  if (info.dli_fname[0] != '/' && dlinfo(handle, RTLD_DI_ORIGIN, path.data()) == 0) {
    append(path, basename(info.dli_fname));
  } else {
    std::snprintf(path.data(), path.size(), "%s", info.dli_fname);
  }
  return path;
}

// The loader serialises threads that race here. A lock of our own could deadlock with a library's constructor.
Lookup open_engine() {
  const Path shell = own_path();
  Path path{};
  if (realpath(shell.data(), path.data()) == nullptr) {
    complain(shell.data(), std::strerror(errno));
    return nullptr;
  }
  *std::strrchr(path.data(), '/') = '\0';
  append(path, WEFT_ENGINE);
  void* const library = dlopen(path.data(), RTLD_NOW | RTLD_LOCAL);
  void* const lookup = library != nullptr ? dlsym(library, "weft_ucp_function") : nullptr;
  if (lookup == nullptr) complain(dlerror(), "");
  return reinterpret_cast<Lookup>(lookup);
}

[[gnu::noinline]] void* engine_function(const char* name) {
  Lookup lookup = engine;
  if (lookup == nullptr) lookup = open_engine();
  if (lookup == nullptr) return nullptr;
  engine = lookup;
  void* const function = lookup(name);
  if (function == nullptr) complain(name, "it lacks this function, so it is of another release");
  return function;
}

// What a function does without an engine. Those that tell the version cannot fail, so they give 0.0.0.
template <class Result, class... Args>
Result without_engine([[maybe_unused]] Args... args) {
  if constexpr (std::is_same_v<Result, ucs_status_t>) {
    return UCS_ERR_IO_ERROR;
  } else if constexpr (std::is_same_v<Result, ucs_status_ptr_t>) {
    return UCS_STATUS_PTR(UCS_ERR_IO_ERROR);
  } else if constexpr (std::is_same_v<Result(Args...), decltype(ucp_get_version_string)>) {
    return "0.0.0";
  } else if constexpr (std::is_same_v<Result(Args...), decltype(ucp_get_version)>) {
    ((*args = 0), ...);
  } else {
    return Result();
  }
}

template <class Function>
Function* find_in_engine(const char* name) {
  if (void* const function = engine_function(name)) return reinterpret_cast<Function*>(function);
  return without_engine;
}

}  // namespace
}  // namespace weft::ucp

#define WEFT_EXPORT(name, arity) WEFT_FORWARD(name, arity, weft::ucp::find_in_engine, [[gnu::visibility("default")]])
WEFT_UCP_FUNCTIONS(WEFT_EXPORT)  // NOLINT(readability-inconsistent-declaration-parameter-name)
