#include "support/failing_new.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <new>
#include <sstream>
#include <utility>

namespace weft::test {
namespace {

std::atomic<AllocationFaults*> current_faults = nullptr;
std::atomic<std::int64_t> live_blocks = 0;
thread_local bool thread_is_spared = false;

void trace(Backtrace& into) { into.depth = backtrace(into.frames.data(), static_cast<int>(into.frames.size())); }

bool must_fail() {
  AllocationFaults* const faults = current_faults;
  if (faults == nullptr || thread_is_spared) return false;
  const std::uint64_t number = faults->seen++;
  if (number < faults->first || number > faults->last) return false;
  const bool is_first = faults->failed++ == 0;
  if (faults->traced) trace(is_first ? faults->first_failed : faults->last_failed);
  return true;
}

[[maybe_unused]] void* try_allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{16}) noexcept {
  void* block = nullptr;
  const std::size_t unit = std::max(static_cast<std::size_t>(alignment), sizeof block);
  if (must_fail() || posix_memalign(&block, unit, size) != 0) return nullptr;
  ++live_blocks;
  return block;
}

[[maybe_unused]] void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

[[maybe_unused]] void release(void* block) noexcept {
  if (block != nullptr) --live_blocks;
  std::free(block);
}

// The function that holds `address`, and with debugging information its line.
std::string describe(const char* address) {
  Dl_info object{};
  if (dladdr(address, &object) == 0) return "?\n";
  const bool library = std::string_view(object.dli_fname).find(".so") != std::string_view::npos;
  const auto file = library ? object.dli_fname : std::filesystem::read_symlink("/proc/self/exe");
  std::ostringstream command;
  command << "addr2line -Cfpsie " << file << " 0x" << std::hex << address - static_cast<char*>(object.dli_fbase);
  std::string text;
  if (FILE* const output = popen(command.str().c_str(), "r")) {
    for (int letter = 0; (letter = std::fgetc(output)) != EOF;) text += static_cast<char>(letter);
    pclose(output);
  }
  return text.empty() ? command.str() + "\n" : text;
}

// The standard library's insides, and the test program's own.
bool is_noise(std::string_view function) {
  const std::string_view name = function.substr(0, function.find(' ', function.find("::")));
  return name.find("std::_") < name.find("weft::") || name.starts_with("testing::") ||
         name.starts_with("std::allocator");
}

}  // namespace

std::string Backtrace::text() const {
  constexpr std::size_t widest = 200;
  std::string lines;
  for (int i = 0; i < depth; ++i) {
    // A frame holds the address after its call.
    std::istringstream functions(describe(static_cast<const char*>(frames.at(i)) - 1));
    for (std::string line; std::getline(functions, line);) {
      if (!is_noise(line)) lines += "    " + line.substr(0, widest) + "\n";
    }
  }
  return lines;
}

void fail_allocations(AllocationFaults* faults) {
  if (Backtrace unused; faults != nullptr && faults->traced) trace(unused);  // the first call loads a library
  current_faults = faults;
}

std::int64_t live_allocations() { return live_blocks; }

Spared::Spared(bool spared) : before_(std::exchange(thread_is_spared, spared)) {}
Spared::~Spared() { thread_is_spared = before_; }

}  // namespace weft::test

#ifdef WEFT_KEEP_OPERATOR_NEW

bool weft::test::can_fail_allocations() { return false; }

#else

bool weft::test::can_fail_allocations() { return true; }

// Every form, since AddressSanitizer's do not call one another.
#pragma GCC visibility push(default)
#define REPLACE(new_, delete_)                                                                                     \
  void* operator new_(std::size_t size) { return weft::test::or_throw(weft::test::try_allocate(size)); }           \
  void* operator new_(std::size_t size, std::align_val_t unit) {                                                   \
    return weft::test::or_throw(weft::test::try_allocate(size, unit));                                             \
  }                                                                                                                \
  void* operator new_(std::size_t size, const std::nothrow_t&) noexcept { return weft::test::try_allocate(size); } \
  void* operator new_(std::size_t size, std::align_val_t unit, const std::nothrow_t&) noexcept {                   \
    return weft::test::try_allocate(size, unit);                                                                   \
  }                                                                                                                \
  void operator delete_(void* block) noexcept { weft::test::release(block); }                                      \
  void operator delete_(void* block, std::size_t) noexcept { weft::test::release(block); }                         \
  void operator delete_(void* block, std::align_val_t) noexcept { weft::test::release(block); }                    \
  void operator delete_(void* block, std::size_t, std::align_val_t) noexcept { weft::test::release(block); }
REPLACE(new, delete)
REPLACE(new[], delete[])
#pragma GCC visibility pop

#endif
