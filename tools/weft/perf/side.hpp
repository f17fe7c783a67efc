// One side of a measurement, and how it keeps in step with the other.
#pragma once

#include <span>
#include <weft/weft.hpp>

namespace weft::tool {

class Side {
 public:
  static constexpr Tag control{0};

  // Takes over the worker's on_peer().
  Side(Worker& worker, Peer peer, bool leads) : worker_(worker), peer_(peer), leads_(leads) {
    worker.on_peer([this](Peer who, std::error_code error) {
      if (error && who == peer_) gone_ = error;
    });
  }
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  ~Side() {
    worker_.on_peer([](Peer, std::error_code) {});
  }

  Worker& worker() const { return worker_; }
  Peer peer() const { return peer_; }
  bool leads() const { return leads_; }

  // Polls, without sleeping, for something that no request stands for.
  template <class Condition>
  void spin_until(Condition condition) {
    while (!condition()) {
      if (gone_) throw Error(gone_, "waiting for the other side");
      worker_.progress();
    }
  }

  template <PlainData T>
  void tell(const T& value) const {
    peer_.send(control, std::span(&value, 1)).get();
  }

  template <PlainData T>
  T hear() const {
    T value{};
    if (worker_.receive(control, std::span(&value, 1), {.from = peer_}).get().size != sizeof value) {
      throw Error(Errc::peer_failed, "the other side is not this release of weft perf");
    }
    return value;
  }

  // Returns once both sides have called it, and all that they did before has landed. Meanwhile it serves the other
  // side's puts, gets and atomics as a polling target would.
  void meet() {
    peer_.flush().get();
    peer_.send(control, {}).get();
    Request arrived = worker_.receive(control, {}, {.from = peer_});
    spin_until([&] { return arrived.done(); });
    arrived.get();
  }

 private:
  Worker& worker_;
  Peer peer_;
  bool leads_;
  std::error_code gone_;
};

}  // namespace weft::tool
