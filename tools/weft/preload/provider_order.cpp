// Moves Weft's entries to the front of fi_getinfo()'s list. libfabric ranks a provider that it does not know last, and
// its only remedy, FI_PROVIDER, hides all the others.
#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <cstring>

namespace weft::tool {
namespace {

using GetInfo = decltype(&fi_getinfo);

void* getinfo_seen_by(const char* library, const char* version) {
  void* const handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* const function = dlvsym(handle, "fi_getinfo", version);
  dlclose(handle);
  return function;
}

// RTLD_NEXT does not see a libfabric that came with a library that was opened with RTLD_LOCAL. Such a copy may have
// another name, as in Python's wheels, so the caller is asked first.
GetInfo real_getinfo(const char* version, const void* caller) {
  void* function = dlvsym(RTLD_NEXT, "fi_getinfo", version);
  Dl_info object{};
  if (function == nullptr && dladdr(caller, &object) != 0) function = getinfo_seen_by(object.dli_fname, version);
  if (function == nullptr) function = getinfo_seen_by("libfabric.so.1", version);
  return reinterpret_cast<GetInfo>(function);
}

// It touches only fields that lie at the same place in every version of the ABI.
void put_weft_first(fi_info** list) {
  fi_info* others = nullptr;
  fi_info** end_of_others = &others;
  fi_info** end_of_weft = list;
  for (fi_info* entry = *list; entry != nullptr; entry = entry->next) {
    const char* const name = entry->fabric_attr != nullptr ? entry->fabric_attr->prov_name : nullptr;
    fi_info**& end = name != nullptr && std::strcmp(name, "weft") == 0 ? end_of_weft : end_of_others;
    *end = entry;
    end = &entry->next;
  }
  *end_of_others = nullptr;
  *end_of_weft = others;
}

}  // namespace
}  // namespace weft::tool

// Each version of the symbol has structures of its own size, so each goes to its namesake. None is the default, so a
// program that looks for libfabric with dlsym() does not find these.
#define WEFT_GETINFO(minor)                                                                                        \
  extern "C" [[gnu::visibility("default")]] int weft_getinfo_##minor(                                              \
      uint32_t api, const char* node, const char* service, uint64_t flags, const fi_info* hints, fi_info** list) { \
    const auto real = weft::tool::real_getinfo("FABRIC_1." #minor, __builtin_return_address(0));                   \
    const int result = real != nullptr ? real(api, node, service, flags, hints, list) : -FI_ENOSYS;                \
    if (result == 0) weft::tool::put_weft_first(list);                                                             \
    return result;                                                                                                 \
  }                                                                                                                \
  asm(".symver weft_getinfo_" #minor ", fi_getinfo@FABRIC_1." #minor);

WEFT_GETINFO(0)
WEFT_GETINFO(1)
WEFT_GETINFO(2)
WEFT_GETINFO(3)
WEFT_GETINFO(7)
WEFT_GETINFO(8)
WEFT_GETINFO(9)
