// The few calls of Cray's libugni that the link needs. The library is loaded at run time, so they are declared here.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::ugni {

struct Domain;
struct Nic;
struct Endpoint;

// The values of this enum and the next are libugni's.
enum class Result : std::uint32_t {
  success = 0,
  not_done = 1,
  invalid_param = 2,
  error_resource = 3,
  timeout = 4,
  permission_error = 5,
  descriptor_error = 6,
  alignment_error = 7,
  invalid_state = 8,
  no_match = 9,
  size_error = 10,
  transaction_error = 11,
  illegal_op = 12,
  error_nomem = 13,
};

// A post is unfinished while it is `pending` or has `remote_data`.
enum class PostState : std::uint32_t {
  pending = 0,
  completed = 1,
  error = 2,
  timeout = 3,
  terminated = 4,
  remote_data = 5,
};

inline constexpr std::uint16_t max_datagram = 128;
inline constexpr std::uint32_t nearest_device = 0xffff'ffff;
// Partial copy on fork, errors do not kill the process, fast datagram polling, shared FMA with a small window.
inline constexpr std::uint32_t domain_modes = 0x4 | 0x8 | 0x20 | 0x2'0000 | 0x20'0000;

// Each member is the libugni function of that name with the prefix GNI_. Only PostdataProbeWaitById is assumed to be
// safe to call concurrently with the others.
struct Api {
  // Throws Error. The library stays loaded.
  explicit Api(const std::string& path);

  Result (*CdmCreate)(std::uint32_t instance, std::uint8_t ptag, std::uint32_t cookie, std::uint32_t modes, Domain**);
  Result (*CdmAttach)(Domain*, std::uint32_t device, std::uint32_t* address, Nic**);
  Result (*CdmDestroy)(Domain*);
  Result (*EpCreate)(Nic*, void* completion_queue, Endpoint**);
  Result (*EpBind)(Endpoint*, std::uint32_t address, std::uint32_t instance);
  Result (*EpDestroy)(Endpoint*);
  Result (*EpPostDataWId)(Endpoint*, void* out, std::uint16_t length, void* in, std::uint16_t size, std::uint64_t id);
  Result (*PostDataProbeById)(Nic*, std::uint64_t* id);
  Result (*PostdataProbeWaitById)(Nic*, std::uint32_t milliseconds, std::uint64_t* id);
  Result (*EpPostDataTestById)(Endpoint*, std::uint64_t id, PostState*, std::uint32_t* address,
                               std::uint32_t* instance);
  Result (*EpPostDataWaitById)(Endpoint*, std::uint64_t id, std::uint32_t milliseconds, PostState*,
                               std::uint32_t* address, std::uint32_t* instance);
  Result (*EpPostDataCancelById)(Endpoint*, std::uint64_t id);
};

// Throws Error that names the call and the result, unless that is success.
void require(Result result, std::string_view call);

// What the job's launcher has put in the environment. Only processes with the same cookie can talk.
struct Credentials {
  Credentials();  // throws Error

  std::uint8_t ptag;
  std::uint32_t cookie;
  std::uint32_t device;
};

}  // namespace weft::ugni
