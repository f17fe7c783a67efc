// What the command prints as JSON. Only json.cpp includes the JSON library, which is slow to compile.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace weft::tool {

struct Field;
using Record = std::vector<Field>;

struct Field {
  std::string name;
  std::variant<bool, std::uint64_t, double, std::string, std::vector<Record>> value;
};

// Writes one object on one line of standard output.
void print_json(const Record& record);

}  // namespace weft::tool
