// Networks for tests. No test sends a packet beyond loopback or the network namespaces that it made.
#pragma once

#include <cstdint>
#include <string>

namespace weft::test {

// Moves this process to a network that has only loopback. An ordinary user gets WEFT_INTERFACES=lo instead.
void enter_private_network();
// Whether that worked, and so whether a Host can be made.
bool can_make_hosts();
bool has_ipv6();
// A TCP port on which nothing listens now.
std::uint16_t free_port();
std::string loopback_port();  // a free one, as host:port

// In a test or its SetUp().
#define SKIP_WITHOUT_HOSTS() \
  if (!::weft::test::can_make_hosts()) GTEST_SKIP() << "only root can make network namespaces"

// A network namespace, at first with only loopback.
class Host {
 public:
  Host();
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;
  ~Host();
  // The one that the program was started in, where the RDMA devices are.
  static const Host& machine();

  // Runs `ip -batch` there, with one command a line.
  void ip(const std::string& commands) const;
  // Runs a shell command there.
  void run(const std::string& command, const std::string& input = "") const;
  // Writes a file under /proc/sys/net there.
  void set(const std::string& name, const std::string& value) const;
  // Joins it to `other` by a veth pair that is up, has no addresses, and is called `name` at both ends.
  void plug(const Host& other, const std::string& name) const;
  // From now on, what it sends to `address` through `device` vanishes without an error.
  void drop_packets_to(const std::string& address, const std::string& device) const;

 private:
  friend class Inside;
  explicit Host(int fd) : fd_(fd) {}

  int fd_;
};

// While it lives, the calling thread, and the threads and processes that it starts, are on that host.
class Inside {
 public:
  explicit Inside(const Host& host);
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
  ~Inside();

 private:
  Host before_;
};

enum class End { near, far };

// The ways in which a path fails.
enum class Cut {
  silent,       // its packets vanish
  near_to_far,  // only those that go one way do
  far_to_near,
  link_down,  // the near host's interface is taken down
};

// Paths that can fail.
struct Cables {
  explicit Cables(std::size_t count) : paths(count) {}
  Cables(const Cables&) = delete;
  Cables& operator=(const Cables&) = delete;
  virtual ~Cables() = default;

  virtual void cut(std::size_t path, Cut how) const = 0;
  virtual void restore(std::size_t path, Cut how) const = 0;
  // Has one end's kernel abort its TCP connections over the path, and send resets.
  virtual void reset(std::size_t path, End end) const = 0;

  const std::size_t paths;
};

// The veth pairs of tools/rdma-lab's first four devices. Their connections meet over loopback, so a reset hits both.
struct LabCables final : Cables {
  LabCables() : Cables(2) {}
  void cut(std::size_t path, Cut how) const override;
  void restore(std::size_t path, Cut how) const override;
  void reset(std::size_t path, End end) const override;
};

// Two hosts joined by paths. Path N is the veth pair ethN, whose only addresses are 10.77.N.1 and 10.77.N.2.
struct TwoHosts final : Cables {
  explicit TwoHosts(std::size_t count = 1);
  // Drops every packet between them.
  void partition() const;
  void heal() const;
  void cut(std::size_t path, Cut how) const override;
  void restore(std::size_t path, Cut how) const override;
  void reset(std::size_t path, End end) const override;
  // Limits its rate in both directions.
  void shape(std::size_t path, unsigned megabits) const;

  Host near, far;
};

}  // namespace weft::test
