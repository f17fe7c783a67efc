// The devices of the adapter model. They are described in the environment, so forked and exec'd programs get them.
// Using this needs neither verbs nor the model's library.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test::model {

enum class Profile { mlx5, omnipath, no_srq, iwarp, efa };

// Each has one port. Its LID is its place in the list, from 1.
struct Device {
  std::string name;
  Profile profile = Profile::mlx5;
  unsigned fabric = 0;           // packets between different fabrics vanish
  unsigned gigabits = 100;       // 25, 100, 200 or 400
  std::string ip{};              // an IPv4 address makes it RoCE v2
  std::string interface = "lo";  // of that address
  std::string cpus{};            // <ibdev_path>/device/local_cpulist, which is missing if this is empty
  bool odp = false;
  std::uint16_t adaptive_levels = 0;  // bit n: service level n has adaptive routing
};

// Such as "name=a profile=omnipath; name=b gigabits=400 ip=10.0.0.1 cpus=0-3,8 odp=1 adaptive_levels=0x6".
constexpr const char* devices_variable = "MODEL_DEVICES";
// The directory of the adapter_fabric process. Processes that share it reach each other.
constexpr const char* fabric_variable = "MODEL_FABRIC";
// The first limit on locked memory, in bytes.
constexpr const char* locked_limit_variable = "MODEL_LOCKED_LIMIT";
// A number that changes the fabric's delays.
constexpr const char* seed_variable = "MODEL_SEED";

// Replaces the devices of this process and of those that it starts, and brings back removed ones. Call it before
// forking peers, since it also starts the fabric.
void set_devices(const std::vector<Device>& devices);

// Throws std::invalid_argument.
std::vector<Device> parse_devices(const std::string& text);

// The fabric's directory. If the environment names none, this starts a fabric that ends with this process.
std::string fabric_directory();

}  // namespace weft::test::model
