// A process's connection to the fabric.
#pragma once

#include <span>

#include "adapter/common/commands.hpp"
#include "adapter/common/descriptor.hpp"

namespace weft::test::adapter {

class Line {
 public:
  // Returns false, with errno, if there is no descriptor for it.
  bool open();
  void close() { socket_ = {}; }
  bool is_open() const { return static_cast<bool>(socket_); }

  // Returns the answer, once the fabric has obeyed.
  template <class Command>
  int ask(const Command& command, int passed = -1) const {
    write(Command::kind, std::as_bytes(std::span(&command, 1)), passed);
    return answer();
  }
  template <class Record>
  void post(std::span<Record> records) const {
    if (!records.empty()) write(Record::kind, std::as_bytes(records), -1);
  }

 private:
  void write(Kind kind, std::span<const std::byte> records, int passed) const;
  int answer() const;

  Descriptor socket_;
};

}  // namespace weft::test::adapter
