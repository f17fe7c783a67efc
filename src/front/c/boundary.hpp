// The edge of the C API: it turns exceptions and wrong arguments into a status, and keeps each thread's latest text.
#pragma once

#include <cstddef>
#include <string_view>

#include "base/error.hpp"
#include "weft/weft.h"

namespace weft::c {

// Makes the text this thread's weft_last_error(), and returns the error as a status.
weft_status record(Errc error, std::string_view text) noexcept;
// The same with a text that `describe` may fail to make.
template <class F>
weft_status record_described(Errc error, F describe) {
  try {
    return record(error, describe());
  } catch (const std::exception&) {
    return record(error, error_text(error));
  }
}

// In a catch block: records the exception. It throws only that of a thread that is being cancelled.
[[gnu::cold]] weft_status record_exception(const char* call);

// The body of a C function that can fail. `body` returns a status or nothing.
template <class F>
[[gnu::always_inline]] inline weft_status guarded(const char* call, F body) {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return WEFT_OK;
    } else {
      return body();
    }
  } catch (...) {
    return record_exception(call);
  }
}

// Fails the guarded call as an invalid argument. Both texts are static.
[[noreturn, gnu::cold]] void refuse(const char* argument, const char* problem);

template <class T>
[[gnu::always_inline]] inline T* required(T* pointer, const char* argument) {
  if (pointer == nullptr) refuse(argument, "is NULL");
  return pointer;
}

// For a buffer or a list, which may be NULL if it is empty.
template <class T>
[[gnu::always_inline]] inline T* required(T* pointer, std::size_t size, const char* argument) {
  if (pointer == nullptr && size != 0) refuse(argument, "is NULL, but not empty");
  return pointer;
}

// guarded() for a function that gives what `make` returns through `result`, which is zero after a failure.
template <class T, class F>
[[gnu::always_inline]] inline weft_status giving(const char* call, T* result, const char* argument, F make) {
  return guarded(call, [&]() __attribute__((always_inline)) {
    *required(result, argument) = T{};
    *result = make();
  });
}

// A copy for weft_free().
char* allocated_text(std::string_view text);

}  // namespace weft::c
