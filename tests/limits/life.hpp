// The whole life of a worker, the subject, beside two healthy processes: a server that it dials, and a caller that
// dials it and is later killed. The subject's own code allocates nothing and opens nothing, so that only Weft is
// hindered.
#pragma once

#include <array>
#include <atomic>

#include "support/failing_new.hpp"
#include "support/pair.hpp"

namespace weft::test {

// A text in shared memory. The first one that is set stays.
class Note {
 public:
  void set(std::string_view first, std::string_view second = {});
  std::string_view get() const { return ready_ ? text_.data() : ""; }

 private:
  std::atomic<bool> taken_ = false;
  std::atomic<bool> ready_ = false;
  std::array<char, 2048> text_{};
};

// Shared by the three processes and the test.
struct Board {
  Note server_address;
  std::array<RemoteKey, 2> server_keys{};
  Note subject_address;
  pid_t caller = 0;
  std::atomic<bool> called = false;  // the caller's message was delivered, or else `call_error` is set
  Note call_error;

  std::atomic<const char*> step = "the start";  // a literal, which has one address in all of them
  Note error;                                   // the first that the subject met
  Note wrong;                                   // what may never happen, however it is hindered
  Note link;
  std::int64_t blocks_left = 0;
  AllocationFaults faults;
};

struct Life {
  Options options;
  // Whether the subject goes on after an error, and must then work again once it has memory. If not, it also checks
  // that it can be idle.
  bool perseveres = false;
  std::function<void()> hinder_at_start{};
  std::function<void()> hinder_once_connected{};
};

[[noreturn]] void be_server(const Life& life, Board& board);
[[noreturn]] void be_caller(const Life& life, Board& board);
void be_subject(const Life& life, Board& board);

}  // namespace weft::test
