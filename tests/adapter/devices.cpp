// The text form of a list of devices.
#include "adapter/devices.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

namespace weft::test::model {
namespace {

constexpr std::array<std::string_view, 5> profile_names{"mlx5", "omnipath", "no_srq", "iwarp", "efa"};

void set_field(Device& device, const std::string& key, const std::string& value) {
  const auto number = [&] { return static_cast<unsigned>(std::stoul(value, nullptr, 0)); };
  const auto* const profile = std::ranges::find(profile_names, value);
  if (key == "name") {
    device.name = value;
  } else if (key == "profile" && profile != profile_names.end()) {
    device.profile = static_cast<Profile>(profile - profile_names.begin());
  } else if (key == "fabric") {
    device.fabric = number();
  } else if (key == "gigabits" && (value == "25" || value == "100" || value == "200" || value == "400")) {
    device.gigabits = number();
  } else if (key == "ip") {
    device.ip = value;
  } else if (key == "interface") {
    device.interface = value;
  } else if (key == "cpus") {
    device.cpus = value;
  } else if (key == "odp") {
    device.odp = number() != 0;
  } else if (key == "adaptive_levels") {
    device.adaptive_levels = static_cast<std::uint16_t>(number());
  } else {
    throw std::invalid_argument(std::string(devices_variable) + " cannot have " + key + "=" + value);
  }
}

}  // namespace

void set_devices(const std::vector<Device>& devices) {
  std::ostringstream text;
  for (const Device& device : devices) {
    text << "name=" << device.name << " profile=" << profile_names.at(static_cast<std::size_t>(device.profile))
         << " fabric=" << device.fabric << " gigabits=" << device.gigabits << " ip=" << device.ip
         << " interface=" << device.interface << " cpus=" << device.cpus << " odp=" << device.odp
         << " adaptive_levels=" << device.adaptive_levels << ";";
  }
  // The model makes new devices whenever the text changes, so an equal list gets a different one.
  static unsigned calls = 0;
  text << "#" << ++calls;
  setenv(devices_variable, text.str().c_str(), 1);
  fabric_directory();
}

std::vector<Device> parse_devices(const std::string& text) {
  std::vector<Device> devices;
  std::istringstream all(text.substr(0, text.find('#')));
  for (std::string one; std::getline(all, one, ';');) {
    Device device;
    std::istringstream fields(one);
    for (std::string field; fields >> field;) {
      const std::size_t equals = field.find('=');
      set_field(device, field.substr(0, equals), field.substr(equals + 1));
    }
    if (!device.name.empty()) devices.push_back(device);
  }
  return devices;
}

}  // namespace weft::test::model
