// Implements trace_barriers(): for the time being, each barrier is an undefined instruction and each watched page is
// inaccessible. The signals' handlers note the steps.
#include "arm/barrier_trace.hpp"

#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>

#include "support/process.hpp"

// The linker's names for the ends of the program's text.
extern "C" std::uint32_t __executable_start[], etext[];  // NOLINT(bugprone-reserved-identifier)

namespace weft::test {
namespace {

// The option of a dmb is in bits 8 to 11. A udf may hold any number in its low 16 bits, so it keeps the option.
constexpr std::uint32_t option_bits = 0xf00, dmb = 0xd503'30bf, udf = 0x0000'a05a;

const std::vector<WatchedPages>* watched_now = nullptr;
std::vector<const char*> steps;  // with room reserved, since the handlers must not allocate

void note(const char* step) {
  if (steps.size() == steps.capacity()) std::abort();
  steps.push_back(step);
}

void protect_watched(int protection) {
  for (const WatchedPages& each : *watched_now) mprotect(each.pages.data(), each.pages.size(), protection);
}

void on_barrier(int /*signal*/, siginfo_t* info, void* context) {
  const std::uint32_t instruction = *static_cast<const std::uint32_t*>(info->si_addr);
  if ((instruction & ~option_bits) != udf) std::abort();
  const std::uint32_t option = instruction & option_bits;
  note(option == 0xb00 ? "full" : option == 0x900 ? "loads" : option == 0xa00 ? "stores" : "other");
  protect_watched(PROT_NONE);
  static_cast<ucontext_t*>(context)->uc_mcontext.pc += sizeof instruction;
}

void on_access(int /*signal*/, siginfo_t* info, void* /*context*/) {
  protect_watched(PROT_NONE);
  const auto* const address = static_cast<const std::byte*>(info->si_addr);
  for (const auto& [name, pages] : *watched_now) {
    if (address < pages.data() || address >= pages.data() + pages.size()) continue;
    mprotect(pages.data(), pages.size(), PROT_READ | PROT_WRITE);
    return note(name);
  }
  std::abort();
}

void handle(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = handler;
  checked(sigaction(signal, &action, nullptr), "sigaction");
}

void rewrite(const std::vector<std::uint32_t*>& places, std::uint32_t instruction) {
  for (std::uint32_t* const place : places) {
    void* const page = reinterpret_cast<std::byte*>(place) - (reinterpret_cast<std::uintptr_t>(place) % getpagesize());
    checked(mprotect(page, 1, PROT_READ | PROT_WRITE | PROT_EXEC), "mprotect");
    *place = instruction | (*place & option_bits);
    __builtin___clear_cache(reinterpret_cast<char*>(place), reinterpret_cast<char*>(place + 1));
    checked(mprotect(page, 1, PROT_READ | PROT_EXEC), "mprotect");
  }
}

}  // namespace

std::string trace_barriers(const std::vector<WatchedPages>& watched, const std::function<void()>& code) {
  std::vector<std::uint32_t*> barriers;
  for (std::uint32_t& word : std::span(+__executable_start, +etext)) {
    if ((word & ~option_bits) == dmb) barriers.push_back(&word);
  }
  watched_now = &watched;
  steps.clear();
  steps.reserve(256);
  handle(SIGILL, on_barrier);
  handle(SIGSEGV, on_access);
  rewrite(barriers, udf);
  protect_watched(PROT_NONE);
  code();
  protect_watched(PROT_READ | PROT_WRITE);
  rewrite(barriers, dmb);
  for (const int each : {SIGILL, SIGSEGV}) std::signal(each, SIG_DFL);
  watched_now = nullptr;

  std::string text;
  for (const char* const step : steps) text.append(text.empty() ? "" : " ").append(step);
  return text;
}

}  // namespace weft::test
