// An application's libfabric objects, opened on the provider through libfabric's own library.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace weft::test {

// Throws if a call returned an error.
void ok(long result);

struct FreeInfo {
  void operator()(fi_info* info) const { fi_freeinfo(info); }
};
using Info = std::unique_ptr<fi_info, FreeInfo>;

struct Close {
  template <class T>
  void operator()(T* object) const {
    close(&object->fid);
  }
  static void close(fid* object);  // fails the test if it cannot
};
template <class T>
using Owned = std::unique_ptr<T, Close>;

// `open` is given where to put the object.
template <class T, class Open>
Owned<T> opened(Open open) {
  T* object = nullptr;
  ok(open(&object));
  return Owned<T>(object);
}

using Adjust = std::function<void(fi_info& hints)>;

// What fi_getinfo answers for the provider's RDM endpoints, with `adjust` applied to the hints; null for no data.
Info find_info(const Adjust& adjust = {}, const char* node = nullptr, const char* service = nullptr,
               std::uint64_t flags = 0);

// The same for that port of 127.0.0.1.
Info on_loopback(std::uint16_t port, std::uint64_t flags, const Adjust& adjust = {});

// Distinct contexts.
inline void* context(std::uintptr_t number) { return reinterpret_cast<void*>(number); }

// One endpoint, with one queue for both directions.
struct Node {
  struct Shape {
    Adjust adjust{};
    std::uint64_t bind_flags = 0;
    fi_cq_format format = FI_CQ_FORMAT_TAGGED;
    std::function<void(Node&)> before_enabling{};
  };

  Node() : Node(Shape{}) {}
  explicit Node(const Shape& shape) : Node(find_info(shape.adjust), shape) {}
  // With `listener`, it takes that one's fabric, as an endpoint that accepts must.
  Node(Info from, const Shape& shape, fid_fabric* listener = nullptr);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();

  std::string name() const;
  fi_addr_t insert(const std::string& name) const;
  Owned<fid_mr> expose(void* memory, std::size_t size, std::uint64_t key,
                       std::uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE) const;
  Owned<fid_cntr> counter() const;
  Owned<fid_cq> another_queue() const;
  // Enabled, and with the node's address vector.
  Owned<fid_ep> another_endpoint(fid_cq* its_queue, const std::function<void(fid_ep*)>& before_enabling = {}) const;

  // The next entry, with `err` set if it came from the error queue. Every node of the process makes progress meanwhile.
  fi_cq_err_entry next();
  // Makes progress for a while, and returns whether the queue stayed empty.
  bool stays_quiet() const;

  Info info;
  Owned<fid_fabric> own_fabric;
  fid_fabric* fabric;
  Owned<fid_eq> events;
  Owned<fid_domain> domain;
  Owned<fid_cq> queue;
  Owned<fid_av> addresses;
  std::vector<Owned<fid_cntr>> counters;  // for those that are bound to the endpoint
  Owned<fid_ep> endpoint;
  fid_ep* ep = nullptr;
  fi_addr_t source = FI_ADDR_NOTAVAIL;  // of the last entry
};

std::string name_of(fid_ep* endpoint);
// The next entry of a queue of the tagged format, as Node::next() gives it.
fi_cq_err_entry next_entry(fid_cq* queue, fi_addr_t* source = nullptr);

// Two nodes, each at address 0 of the other.
struct Nodes {
  explicit Nodes(const Node::Shape& shape = {}) : a(shape), b(shape) {
    a.insert(b.name());
    b.insert(a.name());
  }
  Node a, b;
};

// ThreadSanitizer cannot follow an order that leads through a link. This shows it one between a test's use of exposed
// memory and that of the target's keeper. It does nothing without a sanitizer, so it hides no early completion.
void meet_keepers();

// fi_tsendmsg and fi_trecvmsg, for address 0 and any address.
ssize_t send_with(const Node& node, std::uint64_t flags, std::string_view text, std::uint64_t tag, void* with);
ssize_t receive_with(const Node& node, std::uint64_t flags, std::string& buffer, std::uint64_t tag, void* with);

}  // namespace weft::test
