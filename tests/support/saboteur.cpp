#include "support/saboteur.hpp"

#include <gtest/gtest.h>
#include <poll.h>

#include <algorithm>
#include <random>
#include <vector>

namespace weft::test {
namespace {

enum class Word : char { begin, tally, finish };

class Mischief {
 public:
  Mischief(const Cables& cables, std::uint64_t seed) : cables_(cables), random_(seed), cuts_(cables.paths) {}

  std::chrono::nanoseconds some_of(std::chrono::nanoseconds most) {
    return std::chrono::nanoseconds(random_() % most.count());
  }

  void act() {
    const std::size_t path = random_() % cuts_.size();
    const bool is_last = std::ranges::count(cuts_, std::optional<Cut>()) == 1;
    if (cuts_[path]) return restore(path);
    if (is_last || random_() % 2 == 0) {
      ++tally.resets;
      return cables_.reset(path, random_() % 2 == 0 ? End::near : End::far);
    }
    ++tally.cuts;
    cables_.cut(path, cuts_[path].emplace(static_cast<Cut>(random_() % 4)));
  }

  void restore_all() {
    for (std::size_t path = 0; path < cuts_.size(); ++path) restore(path);
  }

  Saboteur::Tally tally;

 private:
  void restore(std::size_t path) {
    const std::optional<Cut> cut = std::exchange(cuts_[path], {});
    if (!cut) return;
    ++tally.restores;
    cables_.restore(path, *cut);
  }

  const Cables& cables_;
  std::mt19937_64 random_;
  std::vector<std::optional<Cut>> cuts_;
};

bool readable_within(const Pipe& pipe, std::chrono::nanoseconds limit) {
  pollfd event{.fd = pipe.fd(), .events = POLLIN};
  const timespec time{limit / 1s, (limit % 1s).count()};
  return ppoll(&event, 1, &time, nullptr) > 0;
}

void sabotage(const Cables& cables, const Saboteur::Plan& plan, const Pipe& pipe) {
  Mischief mischief(cables, plan.seed);
  bool begun = false;
  Clock::time_point due;
  for (std::chrono::nanoseconds pause = plan.first_pause;;) {
    if (begun && !readable_within(pipe, std::max<std::chrono::nanoseconds>(due - Clock::now(), {}))) {
      mischief.act();
      pause = std::min(2 * pause, plan.longest_pause);
      due = Clock::now() + mischief.some_of(pause);
      continue;
    }
    const auto word = pipe.hear<Word>();
    if (word == Word::begin && !std::exchange(begun, true)) due = Clock::now() + mischief.some_of(pause);
    if (word == Word::finish) mischief.restore_all();
    if (word != Word::begin) pipe.tell(mischief.tally);
    if (word == Word::finish) return;
  }
}

}  // namespace

Saboteur::Saboteur(const Cables& cables, const Plan& plan) {
  process_.emplace([&](Pipe& pipe) { sabotage(cables, plan, pipe); });
}

Saboteur::~Saboteur() {
  if (!process_ || !process_->running()) return;
  try {
    finish();
  } catch (const std::exception& error) {
    ADD_FAILURE() << "the saboteur has failed: " << error.what();
  }
}

void Saboteur::begin() const {
  if (getpid() == parent_) process_.value().pipe.tell(Word::begin);
}

Saboteur::Tally Saboteur::tally() const {
  process_.value().pipe.tell(Word::tally);
  return process_.value().pipe.hear<Tally>();
}

Saboteur::Tally Saboteur::finish() {
  process_.value().pipe.tell(Word::finish);
  const auto tally = process_.value().pipe.hear<Tally>();
  process_.reset();
  return tally;
}

}  // namespace weft::test
