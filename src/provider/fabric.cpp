// The provider's entry point, its errors, and the fabric.
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include "provider/connections.hpp"

namespace weft::provider {
namespace {

struct Refusal {
  int code;
};

int open_fabric(fi_fabric_attr* /*attributes*/, fid_fabric** result, void* context) {
  return attempt([&] { *result = new Fabric(context); });
}

fi_provider description = {
    .version = FI_VERSION(WEFT_MAJOR, WEFT_MINOR),
    .name = provider_name,
    .getinfo = get_info,
    .fabric = open_fabric,
};

template <class T, class Handle>
int open_from_info(fid_fabric* handle, fi_info* info, Handle** result, void* context) {
  return attempt([&] { *result = new T(behind<Fabric>(handle), whole(info), context); });
}

int open_event_queue(fid_fabric* handle, fi_eq_attr* attributes, fid_eq** result, void* context) {
  return attempt([&] { *result = new EventQueue(behind<Fabric>(handle), *attributes, context); });
}

template <class T>
bool may_sleep_on(fid* handle) {
  T& object = behind<T>(handle);
  const Lock lock(object.mutex);
  return object.prepare_to_sleep();
}

bool may_sleep(fid* handle) {
  switch (handle->fclass) {
    case FI_CLASS_CQ: return may_sleep_on<CompletionQueue>(handle);
    case FI_CLASS_CNTR: return may_sleep_on<Counter>(handle);
    case FI_CLASS_EQ: return may_sleep_on<EventQueue>(handle);
    default: refuse(FI_EINVAL, "fi_trywait takes only completion queues, counters and event queues");
  }
}

int try_wait(fid_fabric* /*fabric*/, fid** handles, int count) {
  return guarded([&] { return std::all_of(handles, handles + count, may_sleep) ? 0 : -FI_EAGAIN; });
}

fi_ops fabric_base_table = object_table(close_unlocked<Fabric>);
fi_ops_fabric fabric_table = {
    .size = sizeof(fi_ops_fabric),
    .domain = open_from_info<Domain>,
    .passive_ep = open_from_info<PassiveEndpoint>,
    .eq_open = open_event_queue,
    .wait_open = absent,
    .trywait = try_wait,
    .domain2 = absent,
};

// The settings themselves may be what is wrong.
Log weft_log() {
  try {
    return Settings().log();
  } catch (const Error&) {
    return Log(Log::Level::warn);
  }
}

}  // namespace

Fabric::Fabric(void* context) : OwnMutex{Mutex(true)}, Object(own_mutex, fabric_base_table, context) {
  ops = &fabric_table;
}

void throw_refusal(int code, fmt::string_view format, fmt::format_args args) {
  // Programs try several sets of hints as a matter of course.
  const fi_log_level level = code == FI_ENODATA ? FI_LOG_INFO : FI_LOG_WARN;
  FI_LOG(&description, level, FI_LOG_CORE, "%s\n", fmt::vformat(format, args).c_str());
  throw Refusal{code};
}

void copy_text(std::string_view text, char* buffer, std::size_t room) {
  if (room != 0) buffer[text.copy(buffer, room - 1)] = '\0';
}

int fabric_errno(Errc error) {
  switch (error) {
    case Errc::cancelled: return FI_ECANCELED;
    case Errc::timed_out: return FI_ETIMEDOUT;
    case Errc::truncated: return FI_ETRUNC;
    case Errc::would_block: return FI_EAGAIN;
    case Errc::unreachable: return FI_EHOSTUNREACH;
    case Errc::peer_closed: return FI_ESHUTDOWN;
    case Errc::peer_failed: return FI_ECONNRESET;
    case Errc::access_denied: return FI_EACCES;
    case Errc::out_of_range:
    case Errc::invalid_argument: return FI_EINVAL;
    case Errc::too_large: return FI_EMSGSIZE;
    case Errc::out_of_resources: return FI_ENOMEM;
    case Errc::unsupported: return FI_EOPNOTSUPP;
  }
  return FI_EOTHER;
}

int caught_errno() noexcept {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal.code;
  } catch (const std::bad_alloc&) {
    return FI_ENOMEM;
  } catch (const Error& error) {
    weft_log().warn("{}", cause(error));
    return fabric_errno(static_cast<Errc>(error.code().value()));
  } catch (const std::exception& error) {
    weft_log().warn("{}", error.what());
    return FI_EOTHER;
  }
}

}  // namespace weft::provider

// libfabric hides a provider from programs that ask for a newer API than it declares, and MPICH asks for the newest
// there is. The provider touches only what 1.17 has and refuses what it does not know, so it serves all of 1 and 2.
extern "C" FI_EXT_INI {
  weft::provider::description.fi_version = std::min<std::uint32_t>(fi_version(), FI_VERSION(2, 0xffff));
  return &weft::provider::description;
}
