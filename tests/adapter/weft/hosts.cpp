#include "adapter/weft/hosts.hpp"

namespace weft::test {

Worker worker_on(const std::string& devices, SettingMap settings) {
  settings.insert({{"links", "rc,tcp"}, {"rdma_devices", devices}});
  return Worker({.settings = settings});
}

Two::Two(const std::string& near_devices, const std::string& far_devices, const SettingMap& settings)
    : near(worker_on(near_devices, settings)),
      far(worker_on(far_devices, settings)),
      peer(near.connect(far.address())) {
  Data word(8), room(8);
  message(word, room);
}

void Two::until(const std::function<bool()>& condition) {
  while (!condition()) {
    if (near.progress() + far.progress() == 0) sched_yield();
  }
}

void Two::finish(Request request) {
  until([&] { return request.done(); });
  request.get();
}

void Two::message(std::span<std::byte> from, std::span<std::byte> to) {
  fill(from, ++seed);
  Request receive = far.receive(tag, to);
  finish(peer.send(tag, from));
  finish(std::move(receive));
  EXPECT_TRUE(has_pattern(to.first(from.size()), seed));
}

model::Counters during(const std::function<void()>& action) {
  model::reset_counters();
  action();
  return model::counters();
}

testing::AssertionResult moves_in_place(std::span<const std::byte> local, std::size_t bytes,
                                        const std::function<void()>& action) {
  model::watch(local.data(), local.size());
  const model::Counters done = during(action);
  return testing::AssertionResult(done.registrations == 0 && done.watched_rdma_bytes == bytes &&
                                  done.send_bytes < 4 * kib)
         << "of " << bytes << " bytes, " << done.watched_rdma_bytes << " moved in place and " << done.rdma_bytes
         << " by RDMA, with " << done.registrations << " registrations and " << done.send_bytes << " bytes in sends";
}

OnModel::OnModel() {
  model::reset();
  use(model::Profile::mlx5);
  on_log([this](LogLevel level, std::string_view line) {
    const std::lock_guard lock(mutex_);
    if (level == LogLevel::warn) warnings_.append(line).append("\n");
  });
}

OnModel::~OnModel() {
  on_log({});
  model::reset();
}

void OnModel::use(model::Profile profile) { model::set_devices({{"near", profile}, {"far", profile}}); }

std::string OnModel::warnings() {
  const std::lock_guard lock(mutex_);
  return warnings_;
}

}  // namespace weft::test
