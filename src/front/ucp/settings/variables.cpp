// Implements variables.hpp.
#include "front/ucp/settings/variables.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"
#include "front/ucp/status.hpp"

namespace weft::ucp {
namespace {

constexpr std::string_view ucx_prefix = "UCX_";

std::string tidy(std::string_view value) { return std::string(unquote(plain_text(value))); }

// A semicolon may also separate the items of a list, so it begins a comment only after a blank.
std::string_view without_comment(std::string_view line) {
  return trim(line.substr(0, std::min({line.find('#'), line.find(" ;"), line.find("\t;")})));
}

bool is_condition(std::string_view line) {
  return line.starts_with("CPU vendor") || line.starts_with("CPU model") || line.starts_with("Product name");
}

}  // namespace

std::string UcxVariable::word() const { return boost::algorithm::to_lower_copy(value); }

AllowList::AllowList(const UcxVariable& variable) : words(split(variable.word(), ",; \"", "^")) {
  negated = !words.empty() && words.front() == "^";
  const bool stray = std::erase(words, "^") != 0 && !negated;
  if (stray || words.empty()) {
    refuse(UCS_ERR_INVALID_PARAM, "{}: \"{}\" is not a list; give names with commas, or a ^ and those to leave out",
           variable.name, printable(variable.value));
  }
  if (!negated && std::ranges::count(words, "all") != 0) words.clear();
}

// A section with a condition, such as "CPU model=...", tunes UCX for one kind of machine, and is passed over.
void UcxVariables::read_file(const std::string& path) {
  std::ifstream file(path);
  if (!file && errno == ENOENT) return;
  const std::string place = " in " + printable(path);
  bool conditional = false;
  for (std::string text; std::getline(file, text);) {
    const std::string_view line = without_comment(text);
    if (line.starts_with('[')) conditional = false;
    if (is_condition(line)) conditional = true;
    if (!conditional) take(line, ucx_prefix, UcxVariable::Source::file, place);
  }
  if (!file.eof()) refuse(UCS_ERR_IO_ERROR, "{} cannot be read: {}", printable(path), errno_text(errno));
}

void UcxVariables::read_standard_files() {
  const std::array<const char*, 4> directories = {"/etc/ucx", std::getenv("HOME"), std::getenv("UCX_CONFIG_DIR"), "."};
  for (const char* const directory : directories) {
    if (directory == nullptr) continue;
    const std::string path = fmt::format("{}/ucx.conf", directory);
    std::error_code error;
    if (std::filesystem::is_regular_file(path, error) && access(path.c_str(), R_OK) == 0) read_file(path);
  }
}

void UcxVariables::read_environment(std::string_view prefix) {
  const auto read = [&](std::string_view start, UcxVariable::Source source) {
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) take(*entry, start, source);
  };
  read(ucx_prefix, UcxVariable::Source::environment);
  if (!prefix.empty()) read(fmt::format("{}_{}", prefix, ucx_prefix), UcxVariable::Source::prefixed);
}

void UcxVariables::take(std::string_view assignment, std::string_view prefix, UcxVariable::Source source,
                        std::string_view place) {
  const std::size_t equals = assignment.find('=');
  const std::string_view name = trim(assignment.substr(0, equals));
  if (equals == std::string_view::npos || !name.starts_with(prefix)) return;
  std::string value = tidy(assignment.substr(equals + 1));
  if (value.empty()) return;
  variables_[std::string(name.substr(prefix.size()))] = {fmt::format("{}{}", name, place), std::move(value), source};
}

void UcxVariables::set(std::string_view name, std::string_view value) {
  std::string key = boost::algorithm::to_upper_copy(std::string(trim(name)));
  if (key.starts_with(ucx_prefix)) key.erase(0, ucx_prefix.size());
  variables_.erase(key);
  take(fmt::format("{}{}={}", ucx_prefix, key, value), ucx_prefix, UcxVariable::Source::program);
}

const UcxVariable* UcxVariables::find(const std::string& key) const {
  const auto found = variables_.find(key);
  return found == variables_.end() ? nullptr : &found->second;
}

const UcxVariable* UcxVariables::find(std::span<const std::string> keys) const {
  const UcxVariable* best = nullptr;
  for (const std::string& key : keys) {
    const UcxVariable* const each = find(key);
    if (each != nullptr && (best == nullptr || each->source > best->source)) best = each;
  }
  return best;
}

}  // namespace weft::ucp
