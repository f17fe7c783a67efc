// Throwing and describing errors.
#pragma once

#include <fmt/core.h>

#include <exception>
#include <string>
#include <string_view>

#include "weft/error.hpp"

namespace weft {

inline constexpr Errc no_error{};
// Whether a number that a peer has sent is one of Errc's.
bool is_known(Errc error);
// A few static words, for any number.
const char* error_text(Errc error);

[[noreturn]] void throw_error(Errc code, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(Errc code, fmt::format_string<Args...> format, const Args&... args) {
  throw_error(code, format, fmt::make_format_args(args...));
}

// For explaining a failure where nothing may be thrown. The text is empty if there is no memory for it.
template <class... Args>
std::string try_format(fmt::format_string<Args...> format, const Args&... args) noexcept try {
  return fmt::vformat(format, fmt::make_format_args(args...));
} catch (const std::bad_alloc&) {
  return {};
}

Errc code_of_errno(int number);
// Whether an errno value says that the kernel lacks a call, or that a sandbox forbids it.
bool is_denial(int number);

// Throws for the system call that has just failed.
[[noreturn]] void fail_errno(std::string_view call);

// The text of an errno value. For EMFILE it adds the current limit and how to raise it.
std::string errno_text(int number);

// what(), without the generic text that std::system_error appends.
std::string cause(const std::exception& error);

// Text from a peer or a user, cut to a sane length and with control characters escaped.
std::string printable(std::string_view text);

}  // namespace weft
