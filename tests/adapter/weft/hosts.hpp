// Workers on modelled adapters, all in the test's own process, so that it sees the counters of both ends.
#pragma once

#include <algorithm>
#include <mutex>

#include "adapter/model.hpp"
#include "support/pair.hpp"

namespace weft::test {

inline constexpr Tag tag{1};

// Its links are rc and tcp, unless `settings` says otherwise.
Worker worker_on(const std::string& devices, SettingMap settings = {});

// Two workers that have met. The near one has dialled.
struct Two {
  explicit Two(std::initializer_list<SettingMap::value_type> settings = {}) : Two("near", "far", settings) {}
  Two(const std::string& near_devices, const std::string& far_devices, const SettingMap& settings = {});

  // These drive both workers.
  void until(const std::function<bool()>& condition);
  void finish(Request request);
  // Sends new bytes to a receive that has been posted, and checks them.
  void message(std::span<std::byte> from, std::span<std::byte> to);

  Worker near, far;
  Peer peer;
  std::uint64_t seed = 0;
};

// What both devices have done during `action`.
model::Counters during(const std::function<void()>& action);
// Whether `action` moves `bytes` of `local` by RDMA in place, with no registration and next to nothing in sends.
testing::AssertionResult moves_in_place(std::span<const std::byte> local, std::size_t bytes,
                                        const std::function<void()>& action);

// Starts each test with two mlx5 devices, "near" and "far", and collects the warnings.
class OnModel : public testing::Test {
 protected:
  OnModel();
  ~OnModel() override;

  static void use(model::Profile profile);
  std::string warnings();

 private:
  std::mutex mutex_;
  std::string warnings_;
};

}  // namespace weft::test
