// How the command reports a failure.
#pragma once

#include <exception>
#include <string_view>

#include "commands.hpp"

namespace weft::tool {

// One line on standard error; and for JSON, one object with "error" and "code" on standard output.
void print_failure(const std::exception& error, Format format);
// Only the object, since CLI11 writes the line.
void print_usage_error(std::string_view text, Format format);

}  // namespace weft::tool
