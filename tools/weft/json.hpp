// What the command prints as JSON.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "weft/error.hpp"

namespace weft::tool {

using Record = nlohmann::ordered_json;

// One object on one line. Text from the environment or a device need not be UTF-8.
inline std::string json_text(const Record& record) {
  return record.dump(-1, ' ', false, Record::error_handler_t::replace);
}

inline void print_json(const Record& record) { fmt::print("{}\n", json_text(record)); }

// A failure, with what the command had found by then. Both are printed as one object.
class PartialResult : public Error {
 public:
  PartialResult(const Error& error, Record record) : Error(error), record_(std::move(record)) {}
  const Record& record() const { return record_; }

 private:
  Record record_;
};

// Prints the record, or throws it together with `failure`.
inline void finish_json(Record record, const std::optional<Error>& failure) {
  if (failure) throw PartialResult(*failure, std::move(record));
  print_json(record);
}

}  // namespace weft::tool
