// What the command prints as JSON.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace weft::tool {

using Record = nlohmann::ordered_json;

// Writes one object on one line of standard output. Text from the environment or a device need not be UTF-8.
inline void print_json(const Record& record) {
  fmt::print("{}\n", record.dump(-1, ' ', false, Record::error_handler_t::replace));
}

}  // namespace weft::tool
