// For tests of FI_EP_MSG: events, and one side of many connections that share a fabric, a domain and queues.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <deque>
#include <map>

#include "provider/node.hpp"
#include "support/data.hpp"
#include "support/pace.hpp"

namespace weft::test {

inline void connected(fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; }

struct Event {
  std::uint32_t type = 0;
  int error = 0;
  fid* about = nullptr;
  Info info;
  std::string data;
};

inline Event next_event(fid_eq* queue) {
  Event event;
  std::array<void*, 64> room{};
  const ssize_t size = fi_eq_sread(queue, &event.type, room.data(), sizeof room, -1, 0);
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry entry{};
    ok(fi_eq_readerr(queue, &entry, 0));
    return {0, entry.err, entry.fid, nullptr, {static_cast<char*>(entry.err_data), entry.err_data_size}};
  }
  ok(size);
  const auto& entry = *reinterpret_cast<fi_eq_cm_entry*>(room.data());
  return {event.type, 0, entry.fid, Info(entry.info), {reinterpret_cast<const char*>(entry.data), size - sizeof entry}};
}

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { unsetenv(name_); }

 private:
  const char* name_;
};

// A completion queue whose entries can be asked for in any order.
class Completions {
 public:
  explicit Completions(fid_domain* its_domain) : domain(its_domain) {
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    queue = opened<fid_cq>([&](auto** it) { return fi_cq_open(domain, &attributes, it, nullptr); });
    all_.push_back(this);
  }
  ~Completions() { std::erase(all_, this); }

  // The oldest entry with that context. Every queue of the process is read meanwhile.
  fi_cq_err_entry await(void* with) {
    while (!early_.contains(with)) read_all();
    return early_.extract(early_.lower_bound(with)).mapped();
  }
  // How many entries nobody has asked for, after a time in which more could have come.
  std::size_t unclaimed() const {
    for (const auto end = Clock::now() + 20ms; Clock::now() < end;) read_all();
    return early_.size();
  }
  static void read_all() {
    for (Completions* const each : all_) {
      fi_cq_err_entry entry{};
      const ssize_t result = fi_cq_read(each->queue.get(), &entry, 1);
      if (result == -FI_EAGAIN) continue;
      ok(result == -FI_EAVAIL ? fi_cq_readerr(each->queue.get(), &entry, 0) : result);
      each->early_.emplace(entry.op_context, entry);
    }
  }

  fid_domain* domain;
  Owned<fid_cq> queue;

 private:
  static inline std::vector<Completions*> all_;
  std::multimap<void*, fi_cq_err_entry> early_;
};

// One side of many connections. Unless a test adds more, it has one domain and one completion queue.
struct Site {
  explicit Site(Info from) : info(std::move(from)) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    fabric = opened<fid_fabric>([&](auto** it) { return fi_fabric(info->fabric_attr, it, nullptr); });
    events = opened<fid_eq>([&](auto** it) { return fi_eq_open(fabric.get(), &attributes, it, nullptr); });
    add_domain();
    all.push_back(this);
  }
  ~Site() { std::erase(all, this); }

  // Endpoints take the domain and the queue that were added last.
  void add_domain() {
    domains.push_back(opened<fid_domain>([&](auto** it) { return fi_domain(fabric.get(), info.get(), it, nullptr); }));
    add_queue();
  }
  void add_queue() { queues.emplace_back(domains.back().get()); }
  fid_cntr* add_counter() {
    fi_cntr_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    const auto open = [&](auto** it) { return fi_cntr_open(domains.back().get(), &attributes, it, nullptr); };
    return counters.emplace_back(opened<fid_cntr>(open)).get();
  }
  Owned<fid_mr> expose(std::span<std::byte> memory, std::uint64_t key) const {
    return opened<fid_mr>([&](auto** it) {
      return fi_mr_reg(domains.back().get(), memory.data(), memory.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, 0,
                       it, nullptr);
    });
  }

  std::string listen() {
    passive = opened<fid_pep>([&](auto** it) { return fi_passive_ep(fabric.get(), info.get(), it, nullptr); });
    ok(fi_pep_bind(passive.get(), &events->fid, 0));
    ok(fi_listen(passive.get()));
    std::string name(FI_NAME_MAX, '\0');
    std::size_t size = name.size();
    ok(fi_getname(&passive->fid, name.data(), &size));
    return name.substr(0, size);
  }
  fid_ep* add_endpoint(fi_info& with) {
    const auto open = [&](auto** it) { return fi_endpoint(domains.back().get(), &with, it, nullptr); };
    fid_ep* const ep = endpoints.emplace_back(opened<fid_ep>(open)).get();
    ok(fi_ep_bind(ep, &queues.back().queue->fid, FI_TRANSMIT | FI_RECV));
    ok(fi_ep_bind(ep, &events->fid, 0));
    if (before_enabling) before_enabling(ep);
    ok(fi_enable(ep));
    return ep;
  }
  void request(const std::string& name) { ok(fi_connect(add_endpoint(*info), name.data(), nullptr, 0)); }
  void accept() { ok(fi_accept(add_endpoint(*expect(FI_CONNREQ).info), nullptr, 0)); }
  // Every site of the process makes progress meanwhile, so that none has to wait for its keeper.
  Event expect(std::uint32_t type) const {
    while (all.size() > 1 && !has_event()) {
      for (const Site* const site : all) site->has_event();
    }
    Event event = next_event(events.get());
    if (event.type == type && event.error == 0) return event;
    throw std::runtime_error("event " + std::to_string(event.type) + " with error " + std::to_string(event.error) +
                             " came instead of event " + std::to_string(type));
  }
  bool has_event() const {
    std::uint32_t type = 0;
    std::array<void*, 64> room{};
    return fi_eq_read(events.get(), &type, room.data(), sizeof room, FI_PEEK) != -FI_EAGAIN;
  }
  // These two are for sides in different processes. Connections have the same number on both.
  void connect_up_to(std::size_t count, const std::string& name) {
    while (endpoints.size() < count) request(name), expect(FI_CONNECTED);
  }
  void accept_up_to(std::size_t count) {
    while (endpoints.size() < count) accept(), expect(FI_CONNECTED);
  }

  fid_ep* operator[](std::size_t number) const { return endpoints[number].get(); }
  fi_cq_err_entry await(std::uintptr_t number) { return queues.front().await(context(number)); }

  static inline std::vector<const Site*> all;
  Info info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> events;
  std::vector<Owned<fid_domain>> domains;
  std::deque<Completions> queues;
  std::vector<Owned<fid_cntr>> counters;
  Owned<fid_pep> passive;
  std::vector<Owned<fid_ep>> endpoints;
  std::function<void(fid_ep*)> before_enabling;
};

// Joins two sites of this process by one more connection.
inline void join(Site& client, Site& server, const std::string& name) {
  client.request(name);
  server.accept();
  client.expect(FI_CONNECTED);
  server.expect(FI_CONNECTED);
}

// Sends one message through that connection.
inline void expect_to_carry(Site& from, Site& to, std::size_t number, std::size_t size = 100) {
  constexpr std::uintptr_t with = 1'000'000;
  const Data sent = pattern(size, number);
  Data got(size);
  ok(fi_recv(to[number], got.data(), size, nullptr, 0, context(with)));
  ok(fi_send(from[number], sent.data(), size, nullptr, 0, context(with)));
  EXPECT_EQ(from.await(with).err, 0) << "connection " << number;
  EXPECT_EQ(to.await(with).err, 0) << "connection " << number;
  EXPECT_TRUE(got == sent) << "connection " << number;
}

}  // namespace weft::test
