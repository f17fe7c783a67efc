// Turns Weft's errors into UCX's statuses. A status alone explains nothing, so each refusal is also logged. No state.
#pragma once

#include <type_traits>

#include "base/error.hpp"
#include "base/log.hpp"
#include "front/ucp/ucx.hpp"

namespace weft::ucp {

ucs_status_t status_of(Errc error);

// For calls that have no context. Its level is WEFT_LOG's, or else UCX_LOG_LEVEL's. config.cpp has it.
const Log& process_log() noexcept;

// Makes the present call log the reason and return `status`.
[[noreturn]] void throw_refusal(ucs_status_t status, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void refuse(ucs_status_t status, fmt::format_string<Args...> format, const Args&... args) {
  throw_refusal(status, format, fmt::make_format_args(args...));
}

// Logs the exception that is being handled, as a failure of `call`, and returns its status. One that is not Weft's,
// such as the cancellation of a thread, is thrown on.
ucs_status_t caught_status(const char* call);

// Runs the body of one of UCP's functions. If that throws, the result is the status, in the form that the function
// returns it; or zero if it returns no status. A body without a result gives UCS_OK or the status.
template <class F>
[[gnu::always_inline]] inline auto guarded(F body, const char* call = __builtin_FUNCTION()) {
  using Result = decltype(body());
  try {
    if constexpr (std::is_void_v<Result>) {
      body();
      return UCS_OK;
    } else {
      return body();
    }
  } catch (...) {
    [[maybe_unused]] const ucs_status_t status = caught_status(call);
    if constexpr (std::is_void_v<Result> || std::is_same_v<Result, ucs_status_t>) {
      return status;
    } else if constexpr (std::is_same_v<Result, ucs_status_ptr_t>) {
      return UCS_STATUS_PTR(status);
    } else {
      return Result{};
    }
  }
}

}  // namespace weft::ucp
