// Implements failure.hpp.
#include "failure.hpp"

#include <cstdio>

#include "base/error.hpp"
#include "json.hpp"

namespace weft::tool {
namespace {

// It does not throw if the output cannot be written, which may be the very failure.
void put_failure(Record record, std::string_view text, std::string_view code) {
  record["error"] = text;
  record["code"] = code;
  std::puts(json_text(record).c_str());
}

}  // namespace

void print_failure(const std::exception& error, Format format) {
  if (format == Format::json) {
    const auto* const partial = dynamic_cast<const PartialResult*>(&error);
    const auto* const ours = dynamic_cast<const Error*>(&error);
    put_failure(partial != nullptr ? partial->record() : Record::object(), cause(error),
                ours != nullptr ? ours->code().message() : "failed");
  }
  std::fflush(stdout);
  std::fputs(fmt::format("weft: {}\n", cause(error)).c_str(), stderr);
}

void print_usage_error(std::string_view text, Format format) {
  if (format == Format::json) put_failure(Record::object(), text, "usage");
}

}  // namespace weft::tool
