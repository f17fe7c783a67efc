// Implements boundary.hpp, and the C API's functions for texts.
#include "front/c/boundary.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

#include "weft/weft.hpp"

namespace weft::c {
namespace {

struct WrongArgument {
  const char* argument;
  const char* problem;
};

// It needs no allocation, and has no destructor, so that calls work while a thread or the process exits.
thread_local std::array<char, 2048> last_error{};

template <class... Args>
weft_status record_formatted(Errc error, fmt::format_string<const Args&...> format, const Args&... args) noexcept {
  const auto [end, size] = fmt::format_to_n(last_error.data(), last_error.size() - 1, format, args...);
  *end = '\0';
  if (size >= last_error.size()) std::memset(end - 3, '.', 3);
  return static_cast<weft_status>(error);
}

}  // namespace

weft_status record(Errc error, std::string_view text) noexcept { return record_formatted(error, "{}", text); }

weft_status record_exception(const char* call) {
  if (!std::current_exception()) throw;
  try {
    throw;
  } catch (const WrongArgument& wrong) {
    return record_formatted(Errc::invalid_argument, "{}: `{}` {}", call, wrong.argument, wrong.problem);
  } catch (const Error& error) {
    return record_described(static_cast<Errc>(error.code().value()), [&] { return cause(error); });
  } catch (const std::bad_alloc&) {
    return record_formatted(Errc::out_of_resources, "{}: there is no memory", call);
  } catch (const std::length_error&) {
    return record_formatted(Errc::out_of_resources, "{}: a list is too long for any memory", call);
  } catch (const std::system_error& error) {
    return record_formatted(Errc::out_of_resources, "{}: {}", call, error.what());
  } catch (const std::exception& error) {
    return record_formatted(Errc::invalid_argument, "{}: {}", call, error.what());
  } catch (...) {
    return record_formatted(Errc::invalid_argument, "{}: a callback has thrown an exception", call);
  }
}

void refuse(const char* argument, const char* problem) { throw WrongArgument{argument, problem}; }

char* allocated_text(std::string_view text) {
  auto* const copy = static_cast<char*>(std::malloc(text.size() + 1));
  if (copy == nullptr) throw std::bad_alloc();
  copy[text.copy(copy, text.size())] = '\0';
  return copy;
}

}  // namespace weft::c

const char* weft_status_text(weft_status status) { return weft::error_text(static_cast<weft::Errc>(status)); }

const char* weft_last_error() { return weft::c::last_error.data(); }

// It views a string literal.
const char* weft_version() { return weft::version().data(); }

void weft_free(void* memory) { std::free(memory); }
