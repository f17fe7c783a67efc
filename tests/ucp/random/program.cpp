#include "ucp/random/program.hpp"

#include <dlfcn.h>

#include <cstdio>

#include "support/pace.hpp"

namespace weft::test::ucx {

using std::to_string;

bool on_ucx() {
  static const bool has_libucs = dlsym(RTLD_DEFAULT, "ucs_status_string") != nullptr;
  return has_libucs;
}

std::string checksum(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return to_string(bytes.size()) + " bytes #" + to_string(std::hash<std::string_view>()(text) % 1'000'000'000);
}

Program::Program(std::uint64_t seed) : seed_(seed), random_(seed) {
  members_.emplace_back(std::make_shared<Context>());
  members_.emplace_back(std::make_shared<Context>());
  if (one_in(2)) members_.emplace_back(members_[0].context);
  connect_by_address(members_[0], members_[1]);
}

void Program::run() {
  for (int episode = 0; episode < 16; ++episode) {
    switch (below(12)) {
      case 0: connect_by_listener(); break;
      case 1:
      case 2: {
        Member& first = some_member();
        connect_by_address(first, some_member());
        break;
      }
      case 3:
        if (channels_.size() > 1) close(1 + below(channels_.size() - 1));
        break;
      case 4: play_stream(*this); break;
      case 5:
      case 6: play_active_messages(*this); break;
      case 7:
      case 8: play_accesses(*this); break;
      default: play_tags(*this);
    }
  }
  while (!channels_.empty()) close(channels_.size() - 1);

  print("ends after " + to_string(transfers_.size()) + " calls");
  if (!on_ucx()) check_the_rules();
}

// UCX itself drops some callbacks, and leaves some datatypes unfinished.
void Program::check_the_rules() const {
  std::size_t number = 0;
  for (const Transfer& transfer : transfers_) {
    if (!transfer.kept_the_rules())
      print("call " + to_string(number) + " had " + to_string(transfer.calls) + " callbacks, against the rules");
    if (transfer.buffer.unfinished != 0) print("call " + to_string(number) + " left its datatype unfinished");
    ++number;
  }
}

std::size_t Program::some_size() {
  switch (below(12)) {
    case 0: return 0;
    case 1: return below(600 * kib);
    case 2:
    case 3: {
      const std::size_t power = std::size_t{1} << below(19);
      return power + below(3) - 1;
    }
    case 4:
    case 5: return below(20 * kib);
    case 6:
    case 7: return 4 * below(300);
    default: return below(100);
  }
}

Layout Program::some_layout(bool plain) {
  const Layout layout = one_in(3) ? Layout::bytes : static_cast<Layout>(below(4));
  return plain ? Layout::bytes : layout;
}

Route Program::some_route() {
  const Channel& channel = channels_[below(channels_.size())];
  const std::size_t side = below(2);
  return {*channel.members[side], *channel.ends[side], *channel.members[1 - side], *channel.ends[1 - side],
          channel.from_listener};
}

Transfer& Program::transfer(std::size_t size, Layout layout) { return transfers_.emplace_back(layout, size, draw()); }

Operation& Program::vary(Transfer& transfer, const Member& member, bool plain) {
  const bool bytes = transfer.buffer.type() == ucp_dt_make_contig(1);
  // Asked for a request, some calls of UCX ignore the datatype, and some send nothing unless there is one.
  if (one_in(2) || !bytes || on_ucx()) transfer.type(transfer.buffer.type());
  if (one_in(4) && !plain && (bytes || !on_ucx())) transfer.deferred();
  if (one_in(4) && !plain) transfer.supplied(*member.context);
  return transfer;
}

void Program::maybe_let_go(Transfer& transfer) {
  switch (below(10)) {
    case 0:
      transfer.freed = !transfer.is_supplied();
      transfer.free();
      break;
    case 1: transfer.release(); break;
    case 2: transfer.then = [&transfer] { transfer.free(); }; break;
    case 3: transfer.then = [&transfer] { transfer.release(); }; break;
    default: break;
  }
}

void Program::maybe_progress() {
  if (!one_in(3)) return;
  const Member& member = some_member();
  for (std::size_t rounds = 1 + below(4); rounds > 0; --rounds) ucp_worker_progress(member.worker);
}

void Program::print(const std::string& line) const { std::printf("seed %lu: %s\n", seed_, line.c_str()); }

void Program::report(const std::string& what, Transfer& transfer) const {
  print(what + (transfer.freed ? ": freed" : ": status " + to_string(transfer.wait())));
}

void Program::connect_by_address(Member& first, Member& second) {
  print(&first == &second ? "connects a worker to itself" : "connects by address");
  const auto out = std::make_shared<Endpoint>(first.worker, second.worker);
  const auto back = &first == &second ? out : std::make_shared<Endpoint>(second.worker, first.worker);
  channels_.push_back({{&first, &second}, {out, back}});
}

void Program::connect_by_listener() {
  const std::size_t index = below(members_.size());
  Member& client = members_[index];
  Member& server = members_[(index + 1) % members_.size()];
  Listener listener(one_in(3) ? some_member().worker : server.worker);
  const auto out = std::make_shared<Endpoint>(client.worker, to_listener(listener.place()));
  Transfer& greeting = transfer(1 + some_size(), Layout::bytes);
  greeting.start(ucp_stream_send_nbx(*out, greeting.buffer.address(), greeting.size, greeting.sending()));

  if (one_in(3)) {
    print("rejects: status " + to_string(ucp_listener_reject(listener, listener.next())));
    print("the client's error: status " + to_string(out->await_error()));
    greeting.wait();
    out->close(UCP_EP_CLOSE_FLAG_FORCE);
    print("errors: " + to_string(out->errors));
    return;
  }
  const auto back = std::make_shared<Endpoint>(server.worker, from_request(listener.next()));
  Transfer& heard = read_all(*this, {client, *out, server, *back, true}, greeting.size);
  report("accepts, and hears a greeting", heard);
  report("the greeting of " + checksum(heard.buffer.contents()), greeting);
  channels_.push_back({{&client, &server}, {out, back}, true});
}

void Program::close(std::size_t index) {
  const Channel channel = channels_[index];
  channels_.erase(channels_.begin() + static_cast<std::ptrdiff_t>(index));
  const std::size_t side = below(2);
  Endpoint& first = *channel.ends[side];
  Endpoint& second = *channel.ends[1 - side];
  print("flushes: status " + to_string(second.flush()));
  print("errors before closing: " + to_string(first.errors + second.errors));
  const bool force = channel.from_listener && one_in(2);
  print("closes: status " + to_string(first.close(force ? UCP_EP_CLOSE_FLAG_FORCE : 0)));
  if (&first == &second) return;
  if (channel.from_listener) {
    const ucs_status_t error = second.await_error();
    const bool lost = error == UCS_ERR_CONNECTION_RESET || (on_ucx() && error == UCS_ERR_ENDPOINT_TIMEOUT);
    print(lost ? "the other end is reset" : "the other end's error: status " + to_string(error));
  }
  second.close(channel.from_listener ? UCP_EP_CLOSE_FLAG_FORCE : 0);
  if (channel.from_listener) print("errors: " + to_string(first.errors) + " and " + to_string(second.errors));
}

}  // namespace weft::test::ucx
