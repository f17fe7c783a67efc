// Owners of UCP's handles. They use nothing but libucp, so they serve on UCX as on Weft, and throw if a call fails.
#pragma once

#include <netinet/in.h>
#include <ucp/api/ucp.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "support/data.hpp"

void PrintTo(ucs_status_t status, std::ostream* out);

namespace weft::test::ucx {

void require(ucs_status_t status, const char* call);

// Progresses every Worker that this thread made, once. Returns how much happened.
unsigned progress();
void until(const std::function<bool()>& condition);

struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

class Context : Pinned {
 public:
  Context();  // with every feature, and the requests that Operation needs
  explicit Context(const ucp_params_t& params, const ucp_config_t* config = nullptr);
  ~Context() { ucp_cleanup(handle_); }
  operator ucp_context_h() const { return handle_; }
  std::size_t request_size() const;  // of the library's own part

 private:
  ucp_context_h handle_ = nullptr;
};

class Worker : Pinned {
 public:
  explicit Worker(ucp_context_h context, const ucp_worker_params_t& params = {});
  ~Worker();
  operator ucp_worker_h() const { return handle_; }
  std::string address() const;

 private:
  ucp_worker_h handle_ = nullptr;
};

// A socket address.
struct Place {
  static Place loopback(std::uint16_t port = 0) { return at("127.0.0.1", port); }
  static Place loopback_ipv6(std::uint16_t port = 0);
  static Place at(const char* ipv4, std::uint16_t port);
  static Place anywhere() { return at("0.0.0.0", 0); }
  std::string str() const;  // of IPv4
  std::uint16_t port() const;
  ucs_sock_addr_t view() const;

  sockaddr_storage storage{};
};

// The ways to make an endpoint. The first two point to their arguments.
ucp_ep_params_t to_worker(const std::string& address);
ucp_ep_params_t to_listener(const Place& place, unsigned flags = 0);
ucp_ep_params_t from_request(ucp_conn_request_h request);

// It has an error handler, and its user data is this object. It is closed by force at the end.
class Endpoint : Pinned {
 public:
  Endpoint(ucp_worker_h worker, ucp_ep_params_t params);
  Endpoint(ucp_worker_h worker, const Worker& peer) : Endpoint(worker, to_worker(peer.address())) {}
  ~Endpoint();
  operator ucp_ep_h() const { return handle_; }
  bool is_open() const { return open_; }
  ucp_ep_h take();  // for a caller that closes it
  ucs_status_t close(std::uint32_t flags = 0);
  ucs_status_t flush() const;
  ucs_status_t await_error() const;

  int errors = 0;
  ucs_status_t error = UCS_OK;
  std::function<void()> on_error;

 private:
  ucp_ep_h handle_ = nullptr;
  bool open_ = true;
};

// It collects connection requests.
class Listener : Pinned {
 public:
  explicit Listener(ucp_worker_h worker, const Place& place = Place::loopback());
  ~Listener() { ucp_listener_destroy(handle_); }
  operator ucp_listener_h() const { return handle_; }
  Place place() const;
  ucp_conn_request_h next();  // waits for one

  std::vector<ucp_conn_request_h> requests;
  std::function<void(ucp_conn_request_h)> on_request = [this](auto request) { requests.push_back(request); };

 private:
  ucp_listener_h handle_ = nullptr;
};

ucp_mem_map_params_t mapping(std::span<std::byte> bytes);
ucp_mem_map_params_t allocation(std::size_t size);

class Memory : Pinned {
 public:
  Memory(ucp_context_h context, const ucp_mem_map_params_t& params);
  ~Memory() { ucp_mem_unmap(context_, handle_); }
  operator ucp_mem_h() const { return handle_; }
  std::span<std::byte> bytes() const;
  std::uint64_t base() const { return reinterpret_cast<std::uint64_t>(bytes().data()); }
  std::string packed_key() const;

 private:
  ucp_context_h context_;
  ucp_mem_h handle_ = nullptr;
};

// Read and write memory that peers reach through `target`, with no progress. ThreadSanitizer sees no order through a
// link, so these take turns with the thread that serves that worker.
Data peek(ucp_worker_h target, std::span<const std::byte> bytes);
void poke(ucp_worker_h target, std::span<std::byte> bytes, std::span<const std::byte> values);
template <class Word = std::uint64_t>
Word peek_word(ucp_worker_h target, std::span<const std::byte> bytes) {
  return *reinterpret_cast<const Word*>(peek(target, bytes.first(sizeof(Word))).data());
}

class Key : Pinned {
 public:
  Key(ucp_ep_h endpoint, const std::string& packed);
  ~Key() { ucp_rkey_destroy(handle_); }
  operator ucp_rkey_h() const { return handle_; }

 private:
  ucp_rkey_h handle_ = nullptr;
};

// A handler of active messages, of the newer type. It must outlive its messages.
class Handler : Pinned {
 public:
  struct Message {
    bool has(std::uint64_t attribute) const { return (param.recv_attr & attribute) != 0; }
    std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data), length}; }

    std::span<const std::byte> header;
    void* data;
    std::size_t length;
    ucp_am_recv_param_t param;
  };
  using Function = std::function<ucs_status_t(const Message&)>;

  Handler(ucp_worker_h worker, unsigned id, Function function, std::uint32_t flags = 0);

  int calls = 0;

 private:
  Function function_;
};

}  // namespace weft::test::ucx
