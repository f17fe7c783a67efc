// Implements api.hpp: loads libugni, and reads the credentials from the environment.
#include "link/datagram/ugni/api.hpp"

#include <dlfcn.h>

#include <charconv>
#include <cstdlib>
#include <limits>
#include <optional>

#include "base/error.hpp"

namespace weft::ugni {
namespace {

// The first entry of a list of decimal numbers with colons between them. A negative one stands for its two's
// complement.
template <class T, std::int64_t least = 0>
T first_number(const char* variable, std::optional<T> fallback = std::nullopt) {
  constexpr std::int64_t most = std::numeric_limits<T>::max();
  const char* const value = std::getenv(variable);
  if (value == nullptr && fallback) return *fallback;
  if (value == nullptr) fail(Errc::unsupported, "{} is not set, so this is not a job on a Cray XE, XK or XC", variable);
  const std::string_view list = value;
  const std::string_view entry = list.substr(0, list.find(':'));
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(entry.data(), entry.data() + entry.size(), number);
  if (error != std::errc() || end != entry.data() + entry.size() || number < least || number > most) {
    fail(Errc::invalid_argument, "{} is \"{}\", which does not start with a number from {} to {}", variable,
         printable(list), least, most);
  }
  return static_cast<T>(number);
}

// Empty for an unknown result.
std::string_view name_of(Result result) {
  switch (result) {
    case Result::success: return "SUCCESS";
    case Result::not_done: return "NOT_DONE";
    case Result::invalid_param: return "INVALID_PARAM";
    case Result::error_resource: return "ERROR_RESOURCE";
    case Result::timeout: return "TIMEOUT";
    case Result::permission_error: return "PERMISSION_ERROR";
    case Result::descriptor_error: return "DESCRIPTOR_ERROR";
    case Result::alignment_error: return "ALIGNMENT_ERROR";
    case Result::invalid_state: return "INVALID_STATE";
    case Result::no_match: return "NO_MATCH";
    case Result::size_error: return "SIZE_ERROR";
    case Result::transaction_error: return "TRANSACTION_ERROR";
    case Result::illegal_op: return "ILLEGAL_OP";
    case Result::error_nomem: return "ERROR_NOMEM";
  }
  return "";
}

}  // namespace

Api::Api(const std::string& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Errc::unsupported, "{} (see WEFT_UGNI_LIBRARY)", printable(dlerror()));
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    function = reinterpret_cast<Function*>(dlsym(library, name));
    if (function == nullptr) fail(Errc::unsupported, "{} has no {}", printable(path), name);
  };
  find(CdmCreate, "GNI_CdmCreate");
  find(CdmAttach, "GNI_CdmAttach");
  find(CdmDestroy, "GNI_CdmDestroy");
  find(EpCreate, "GNI_EpCreate");
  find(EpBind, "GNI_EpBind");
  find(EpDestroy, "GNI_EpDestroy");
  find(EpPostDataWId, "GNI_EpPostDataWId");
  find(PostDataProbeById, "GNI_PostDataProbeById");
  find(PostdataProbeWaitById, "GNI_PostdataProbeWaitById");
  find(EpPostDataTestById, "GNI_EpPostDataTestById");
  find(EpPostDataWaitById, "GNI_EpPostDataWaitById");
  find(EpPostDataCancelById, "GNI_EpPostDataCancelById");
}

void require(Result result, std::string_view call) {
  if (result == Result::success) return;
  const std::string_view name = name_of(result);
  if (name.empty()) fail(Errc::unreachable, "GNI_{} returned {}", call, static_cast<std::uint32_t>(result));
  fail(Errc::unreachable, "GNI_{} returned GNI_RC_{}", call, name);
}

Credentials::Credentials()
    : ptag(first_number<std::uint8_t>("PMI_GNI_PTAG")),
      cookie(first_number<std::uint32_t, INT32_MIN>("PMI_GNI_COOKIE")),  // Cray prints it as a signed number
      device(first_number<std::uint32_t>("PMI_GNI_DEV_ID", nearest_device)) {}

}  // namespace weft::ugni
