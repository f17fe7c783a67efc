#include "json.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace weft::tool {
namespace {

using Json = nlohmann::ordered_json;

Json object_of(const Record& record) {
  Json object = Json::object();
  for (const Field& field : record) {
    Json& slot = object[field.name];
    const auto store = [&]<class T>(const T& value) {
      if constexpr (std::is_same_v<T, std::vector<Record>>) {
        slot = Json::array();
        for (const Record& element : value) slot.push_back(object_of(element));
      } else {
        slot = value;
      }
    };
    std::visit(store, field.value);
  }
  return object;
}

}  // namespace

void print_json(const Record& record) {
  // Text from the environment or a device need not be UTF-8.
  fmt::print("{}\n", object_of(record).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace weft::tool
