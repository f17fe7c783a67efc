// What a worker knows of those who are dialling it. One dial may use several sockets, together or in turn, so this
// outlives them for a while. It also holds the applicants, while the worker screens them. Every call needs the guard.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "base/clock.hpp"
#include "connect/applicant.hpp"

namespace weft {

struct Caller {
  enum class Verdict : std::uint8_t { none, pending, admitted, refused };
  // What keeps its proposals from being answered, and how long that has shown no life.
  struct Obstacle {
    const void* which = nullptr;
    std::uint64_t activity = 0;
    unsigned proposals = 0;
    Time asked_at = never;  // for a sign of life
  };

  Applicant applicant;
  Verdict verdict = Verdict::none;
  std::string refusal;
  bool declined = false;         // a link, or it has withdrawn from one, so it may come back on another socket
  bool datagram_failed = false;  // it has withdrawn from such a link
  std::string rdma_failure;      // as in NewConnection
  Obstacle obstacle;
  Time last_seen{};
};

class Callers {
 public:
  // Each of its acceptors holds the result. `from` is AF_UNSPEC for a Unix socket.
  std::shared_ptr<Caller> join(std::uint64_t worker, const std::string& process, const SocketAddress& from);
  // Its dial is over.
  void forget(std::uint64_t worker) noexcept { by_worker_.erase(worker); }

  void screen(std::function<void()> on_applicant) { on_applicant_ = std::move(on_applicant); }
  bool screening() const { return static_cast<bool>(on_applicant_); }
  // Makes it an applicant, unless it has been one. If this throws, it is not announced until the next call.
  void apply(const std::shared_ptr<Caller>& caller);
  std::optional<Applicant> next_applicant();
  // False if nobody waits with that ticket.
  bool decide(std::uint64_t ticket, std::optional<std::string> refusal) noexcept;

 private:
  void sweep(Time now);
  std::size_t count_waiting();

  std::unordered_map<std::uint64_t, std::shared_ptr<Caller>> by_worker_;
  Time next_sweep_{};
  std::function<void()> on_applicant_;
  std::map<std::uint64_t, std::weak_ptr<Caller>> undecided_;  // by ticket
  std::size_t announced_ = 0;  // calls of `on_applicant_` that next_applicant() has yet to follow
  std::uint64_t last_ticket_ = 0;
  std::uint64_t last_handed_out_ = 0;
};

}  // namespace weft
