// Several FI_EP_MSG connections at once to one passive endpoint, between two versions of the provider.
//
// connections own|sockaddr       prints its name, serves one client, and stays until its standard input ends
// connections own|sockaddr NAME  is that client
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iomanip>
#include <iostream>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <string_view>
#include <thread>

#include "check.hpp"

namespace {

using compat::Buffer;
using compat::expect;
using compat::pattern;

// Connections are numbered by the client.
constexpr std::size_t requested = 5;
constexpr std::size_t rejected = 2;
constexpr std::size_t connection_data_size = 256;
constexpr std::array<std::size_t, 3> message_sizes = {16, 20'000, 400'000};
constexpr std::size_t write_size = 30'000;
constexpr std::uint64_t immediate = 0xf1e2'd3c4'b5a6'9700;

enum class Side { client, server };
Side other(Side side) { return side == Side::client ? Side::server : Side::client; }

// What `side` sends on connection `number`. Its size tells each use apart.
Buffer bytes_from(Side side, std::size_t number, std::size_t size) {
  return pattern((2 * number) + (side == Side::server ? 1 : 0), size);
}
Buffer request_data(std::size_t number) { return bytes_from(Side::client, number, connection_data_size - number); }
Buffer answer_data(std::size_t number) { return bytes_from(Side::server, number, connection_data_size - number); }

void call(ssize_t result, std::source_location at = std::source_location::current()) {
  if (result < 0) expect(false, std::string("success, but got: ") + fi_strerror(static_cast<int>(-result)), at);
}

struct Release {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
  void operator()(auto* object) const { fi_close(&object->fid); }
};
template <class T>
using Owned = std::unique_ptr<T, Release>;

// Owns what `opener` stores through its argument.
template <class T>
Owned<T> make(auto opener, std::source_location at = std::source_location::current()) {
  T* object = nullptr;
  call(opener(&object), at);
  return Owned<T>(object);
}

Owned<fi_info> find_provider(bool sockaddr) {
  const Owned<fi_info> hints(fi_allocinfo());
  hints->fabric_attr->prov_name = strdup("weft");
  hints->ep_attr->type = FI_EP_MSG;
  hints->caps = FI_MSG | FI_RMA;
  hints->addr_format = sockaddr ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC;
  hints->domain_attr->cq_data_size = sizeof immediate;
  Owned<fi_info> info = make<fi_info>([&](fi_info** out) {
    return fi_getinfo(FI_VERSION(1, 17), sockaddr ? "127.0.0.1" : nullptr, sockaddr ? "0" : nullptr,
                      sockaddr ? FI_SOURCE : 0, hints.get(), out);
  });
  expect((info->addr_format == FI_SOCKADDR_IN) == sockaddr, "the address format that was asked for");
  return info;
}

struct Event {
  std::uint32_t type = 0;
  int error = 0;
  fid* source = nullptr;
  Owned<fi_info> info;
  Buffer data;
};

// What all connections of one process share.
struct Node {
  Node(bool sockaddr, Side its_side) : side(its_side), info(find_provider(sockaddr)) {
    fi_eq_attr attributes{.wait_obj = FI_WAIT_UNSPEC};
    fabric = make<fid_fabric>([&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
    events = make<fid_eq>([&](auto out) { return fi_eq_open(fabric.get(), &attributes, out, nullptr); });
    domain = make<fid_domain>([&](auto out) { return fi_domain(fabric.get(), info.get(), out, nullptr); });
  }

  Event next_event() const {
    alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + connection_data_size> room{};
    std::uint32_t type = 0;
    ssize_t size = -FI_EAGAIN;
    while (size == -FI_EAGAIN) size = fi_eq_sread(events.get(), &type, room.data(), room.size(), -1, 0);
    if (size == -FI_EAVAIL) {
      fi_eq_err_entry entry{.err_data = room.data(), .err_data_size = room.size()};
      call(fi_eq_readerr(events.get(), &entry, 0));
      const auto* const data = static_cast<const std::byte*>(entry.err_data);
      return {.error = entry.err, .source = entry.fid, .data = {data, data + entry.err_data_size}};
    }
    call(size);
    const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(room.data());
    return {.type = type,
            .source = entry.fid,
            .info = Owned<fi_info>(type == FI_CONNREQ ? entry.info : nullptr),
            .data = {room.begin() + sizeof entry, room.begin() + size}};
  }

  Side side;
  Owned<fi_info> info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> events;
  Owned<fid_domain> domain;
};

// One end of a connection. All its receives are posted before it connects.
class Connection {
 public:
  Connection(const Node& node, fi_info* info, std::size_t number) : side_(node.side), number_(number) {
    fid_domain* const domain = node.domain.get();
    fi_cq_attr attributes{.format = FI_CQ_FORMAT_DATA};
    queue_ = make<fid_cq>([&](auto out) { return fi_cq_open(domain, &attributes, out, nullptr); });
    region_ = make<fid_mr>([&](auto out) {
      return fi_mr_reg(domain, window_.data(), window_.size(), FI_REMOTE_WRITE, 0, key(), 0, out, nullptr);
    });
    endpoint_ = make<fid_ep>([&](auto out) { return fi_endpoint(domain, info, out, nullptr); });
    call(fi_ep_bind(endpoint(), &node.events->fid, 0));
    call(fi_ep_bind(endpoint(), &queue_->fid, FI_TRANSMIT | FI_RECV));
    call(fi_enable(endpoint()));
    for (std::size_t i = 0; i < message_sizes.size(); ++i) {
      in_[i].resize(message_sizes[i]);
      call(fi_recv(endpoint(), in_[i].data(), in_[i].size(), nullptr, FI_ADDR_UNSPEC, &in_[i]));
    }
    call(fi_recv(endpoint(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &farewell_));
  }

  fid_ep* endpoint() const { return endpoint_.get(); }

  void send() {
    for (const std::size_t size : message_sizes) {
      const Buffer& payload = out_.emplace_back(bytes_from(side_, number_, size));
      call(fi_send(endpoint(), payload.data(), size, nullptr, FI_ADDR_UNSPEC, nullptr));
    }
    const Buffer& block = out_.emplace_back(bytes_from(side_, number_, write_size));
    call(fi_writedata(endpoint(), block.data(), block.size(), nullptr, immediate + number_, FI_ADDR_UNSPEC, 0, key(),
                      nullptr));
  }

  // Checks one completion, if there is one. Returns whether both ends have finished all their transfers.
  bool advance() {
    if (finished()) return true;
    fi_cq_data_entry entry{};
    const ssize_t count = fi_cq_read(queue_.get(), &entry, 1);
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry failure{};
      call(fi_cq_readerr(queue_.get(), &failure, 0));
      call(-failure.err);
    }
    call(count);
    check(entry);
    if (!said_farewell_ && written_ && received_ == in_.size() && sent_ == out_.size()) {
      said_farewell_ = true;
      call(fi_send(endpoint(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, nullptr));
    }
    return finished();
  }

 private:
  std::uint64_t key() const { return 100 + number_; }
  bool finished() const { return farewell_ && sent_ == out_.size() + 1; }

  void check(const fi_cq_data_entry& entry) {
    if ((entry.flags & FI_REMOTE_CQ_DATA) != 0) {
      expect(!written_ && entry.data == immediate + number_, "one write, with this connection's data");
      expect(window_ == bytes_from(other(side_), number_, write_size), "the bytes of the write");
      written_ = true;
    } else if ((entry.flags & FI_RECV) == 0) {
      ++sent_;
    } else if (entry.op_context == &farewell_) {
      farewell_ = true;
    } else {
      const Buffer& got = *static_cast<const Buffer*>(entry.op_context);
      expect(entry.len == got.size() && got == bytes_from(other(side_), number_, got.size()), "a message's bytes");
      ++received_;
    }
  }

  Side side_;
  std::size_t number_;
  std::array<Buffer, message_sizes.size()> in_;
  std::vector<Buffer> out_;
  Buffer window_ = Buffer(write_size);
  std::size_t sent_ = 0;
  std::size_t received_ = 0;
  bool written_ = false;
  bool said_farewell_ = false;
  bool farewell_ = false;  // the other end has all that it expects
  Owned<fid_cq> queue_;
  Owned<fid_mr> region_;
  Owned<fid_ep> endpoint_;
};

using Connections = std::map<std::size_t, Connection>;

std::size_t number_of(const Event& event, const Connections& connections) {
  const auto found =
      std::ranges::find_if(connections, [&](const auto& it) { return &it.second.endpoint()->fid == event.source; });
  expect(found != connections.end(), "an event about one of the connections");
  return found->first;
}

// Each end sends as soon as it is connected, whether or not the other knows yet.
void await_answers(const Node& node, Connections& connections) {
  const bool client = node.side == Side::client;
  std::set<std::size_t> answered;
  while (answered.size() < connections.size()) {
    const Event event = node.next_event();
    const std::size_t number = number_of(event, connections);
    expect(answered.insert(number).second, "one answer to each request");
    if (number == rejected) {
      expect(event.error == FI_ECONNREFUSED, "FI_ECONNREFUSED");
    } else {
      call(-event.error);
      expect(event.type == FI_CONNECTED, "FI_CONNECTED");
      connections.at(number).send();
    }
    if (client) expect(event.data == answer_data(number), "the answer's connection data");
  }
  connections.erase(rejected);
}

void transfer(Connections& connections) {
  for (bool finished = false; !finished; std::this_thread::yield()) {
    finished = true;
    for (auto& [number, connection] : connections) finished = connection.advance() && finished;
  }
}

// The client ends the even connections, and then the server the odd ones. No endpoint is closed meanwhile, so only
// fi_shutdown can cause the events.
void shut_down(const Node& node, const Connections& connections) {
  const auto ended_by = [](std::size_t number) { return number % 2 == 0 ? Side::client : Side::server; };
  std::set<std::size_t> ended;
  for (const Side side : {Side::client, Side::server}) {
    std::set<std::size_t> awaited;
    for (const auto& [number, connection] : connections) {
      if (ended_by(number) != side) continue;
      ended.insert(number);
      if (side == node.side) {
        call(fi_shutdown(connection.endpoint(), 0));
      } else {
        awaited.insert(number);
      }
    }
    while (!awaited.empty()) {
      const Event event = node.next_event();
      call(-event.error);
      const std::size_t number = number_of(event, connections);
      expect(event.type == FI_SHUTDOWN && ended.contains(number), "FI_SHUTDOWN, of a connection that was ended");
      awaited.erase(number);
    }
  }
}

void converse(const Node& node, Connections& connections) {
  await_answers(node, connections);
  transfer(connections);
  shut_down(node, connections);
  std::cout << connections.size() << " connections verified\n";
}

void print_name(fid_pep& listener) {
  std::array<unsigned char, 128> name{};
  std::size_t size = name.size();
  call(fi_getname(&listener.fid, name.data(), &size));
  for (std::size_t i = 0; i < size; ++i) std::cout << std::hex << std::setw(2) << std::setfill('0') << +name[i];
  std::cout << std::dec << '\n' << std::flush;
}

void run_server(const Node& node) {
  const auto listener =
      make<fid_pep>([&](auto out) { return fi_passive_ep(node.fabric.get(), node.info.get(), out, nullptr); });
  call(fi_pep_bind(listener.get(), &node.events->fid, 0));
  call(fi_listen(listener.get()));
  print_name(*listener);

  std::vector<Event> requests(requested);
  for (Event& request : requests) {
    request = node.next_event();
    expect(request.type == FI_CONNREQ && request.source == &listener->fid, "FI_CONNREQ");
  }
  std::ranges::reverse(requests);
  Connections connections;
  for (const Event& request : requests) {
    const std::size_t number = connection_data_size - request.data.size();
    expect(number < requested && request.data == request_data(number), "the request's connection data");
    const Buffer answer = answer_data(number);
    if (number == rejected) {
      call(fi_reject(listener.get(), request.info->handle, answer.data(), answer.size()));
      continue;
    }
    const auto [it, fresh] = connections.try_emplace(number, node, request.info.get(), number);
    expect(fresh, "each request once");
    call(fi_accept(it->second.endpoint(), answer.data(), answer.size()));
  }
  converse(node, connections);
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
}

void run_client(const Node& node, const std::string& text) {
  Buffer name(text.size() / 2);
  for (std::size_t i = 0; i < name.size(); ++i) name[i] = std::byte(std::stoi(text.substr(2 * i, 2), nullptr, 16));
  Connections connections;
  for (std::size_t number = 0; number < requested; ++number) {
    const Connection& connection = connections.try_emplace(number, node, node.info.get(), number).first->second;
    const Buffer data = request_data(number);
    call(fi_connect(connection.endpoint(), name.data(), data.data(), data.size()));
  }
  converse(node, connections);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view format = argc > 1 ? argv[1] : "";
  expect(format == "own" || format == "sockaddr", "the arguments own|sockaddr [NAME]");
  const Node node(format == "sockaddr", argc > 2 ? Side::client : Side::server);
  argc > 2 ? run_client(node, argv[2]) : run_server(node);
} catch (const std::exception& error) {
  std::cerr << "connections: " << error.what() << '\n';
  return 1;
}
