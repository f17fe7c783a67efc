#include "sockets/relay_client.hpp"

#include <linux/futex.h>

#include "sockets/local_socket.hpp"
#include "sockets/options.hpp"
#include "sockets/process.hpp"
#include "sockets/spin.hpp"

namespace weft::sockets {
namespace {

// A sleeper looks this often whether the relay lives.
constexpr Nanoseconds longest_nap = 20ms;
// If this process is stopped until after a deadline, the relay still gets a few naps' time.
constexpr int most_late_naps = 2;

void nap_while(const std::atomic<std::uint32_t>& word, std::uint32_t value) {
  const timespec limit = to_timespec(longest_nap);
  sys(SYS_futex, &word, FUTEX_WAIT, value, &limit);
}

}  // namespace

PlainFd dial_relay() {
  PlainFd socket = local::dial(options.relay_name.data());
  // Anyone may take its name once it has ended.
  return socket && local::peer_user(socket.get()) == options.relay_user ? std::move(socket) : PlainFd();
}

bool RelayClient::open(const HiddenFd& socket, const HiddenFd& own_page) {
  const PlainFd file = Shared<RelayPage>::make_file("weft-relay");
  return file && socket_.keep(PlainFd(sys(SYS_fcntl, socket.get(), F_DUPFD_CLOEXEC, 0))) &&
         local::give(socket_.get(), own_page.get()) && local::give(socket_.get(), file.get()) && page_.map(file.get());
}

bool RelayClient::wake() {
  const process::Lock lock;
  const long result = sys(SYS_sendto, socket_.get(), "", 1, MSG_NOSIGNAL, nullptr, 0);
  return result > 0 || result == -EAGAIN;
}

Verdict RelayClient::push(Cursor& from, std::size_t size, const std::atomic<std::uint64_t>& tcp_written) {
  Cursor rest = from;
  rest.drain(page_->piece.data(), size);
  const std::uint64_t written = tcp_written;
  page_->size = static_cast<std::uint32_t>(size);
  page_->tcp_written = written;
  page_->stage = RelayPage::offered;
  // The relay sets its flag and then looks at the stage, so one of the two sees the other.
  if (page_->relay_sleeps != 0) wake();

  const Verdict verdict = await_verdict();
  if (verdict == Verdict::taken) from = rest;
  // Another thread has written to TCP meanwhile.
  return verdict == Verdict::overrun && tcp_written != written ? Verdict::behind : verdict;
}

Verdict RelayClient::await_verdict() {
  const Interruption interruption;
  for (Spin spin(Spin::For::output, interruption); page_->stage != RelayPage::idle && spin.again();) continue;
  const Nanoseconds deadline = now() + options.timeout;
  for (int late_naps = 0, naps = 0; page_->stage != RelayPage::idle; ++naps) {
    late_naps += now() > deadline ? 1 : 0;
    if (late_naps > most_late_naps || (naps != 0 && !wake())) {
      std::uint32_t stage = RelayPage::offered;
      if (page_->stage.compare_exchange_strong(stage, RelayPage::idle)) return Verdict::gone;
      if (stage != RelayPage::idle) return Verdict::unknown;
    }
    page_->program_sleeps = 1;
    if (const std::uint32_t stage = page_->stage; stage != RelayPage::idle) nap_while(page_->stage, stage);
    page_->program_sleeps = 0;
  }
  return page_->verdict;
}

void RelayClient::await_final() {
  page_->saw_fin = 1;
  const Nanoseconds deadline = now(CLOCK_MONOTONIC_COARSE) + options.timeout;
  for (int late_naps = 0; page_->is_final == 0 && late_naps <= most_late_naps;) {
    if (process::confined) return spin_until_final();
    if (!wake()) return;
    nap_while(page_->is_final, 0);
    late_naps += now(CLOCK_MONOTONIC_COARSE) > deadline ? 1 : 0;
  }
}

void RelayClient::fall_mute() {
  if (!page_) return;
  page_->is_mute = 1;
  if (!wake()) page_->is_final = 1;  // the relay has ended, so there is nothing to wait for
}

// The coarse clock needs neither a system call nor the time-stamp counter, which strict seccomp forbids. A stop of this
// process counts as one nap.
void RelayClient::spin_until_final() const {
  Nanoseconds last = now(CLOCK_MONOTONIC_COARSE);
  for (Nanoseconds waited{}; page_->is_final == 0 && waited < options.timeout + most_late_naps * longest_nap;) {
    const Nanoseconds time = now(CLOCK_MONOTONIC_COARSE);
    waited += std::min(time - std::exchange(last, time), longest_nap);
  }
}

}  // namespace weft::sockets
