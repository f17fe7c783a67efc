#include "run/pending.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "preload/launchers.hpp"

namespace weft::tool {
namespace {

// The record is a list of these. A hash stands for each value, which may hold any separator.
std::string field(std::string_view name, std::string_view value) {
  return fmt::format("{}:{:x}", name, static_cast<std::uint32_t>(std::hash<std::string_view>()(value)));
}

std::string via_field(Via via) { return fmt::format("via{}", static_cast<int>(via)); }

}  // namespace

Pending Pending::take() {
  Pending pending;
  pending.fields_ = split(environment(pending_variable), ",");
  for (const std::string& each : pending.fields_) {
    const std::string name = each.substr(0, each.find(':'));
    if (each == field(name, environment(name))) unsetenv(name.c_str());
  }
  unsetenv(pending_variable);
  return pending;
}

void Pending::record(Via via, const std::string& remark, std::vector<Variable>& variables) {
  std::string list = via_field(via);
  if (!remark.empty()) list += ',' + field("said", remark);
  for (auto& [name, value] : variables) {
    if (!environment(name).empty()) continue;
    // A script may set what a default has already. These spellings mean the same, and are nobody else's.
    if (name.starts_with("OMPI_MCA_") && value.starts_with('^')) value += ",weft_default";
    if (name.starts_with("MPIR_CVAR_") && value == "0") value = "00";
    list += ',' + field(name, value);
  }
  variables.push_back({pending_variable, list});
}

Via Pending::via() const {
  for (const Via via : {Via::ucp, Via::ofi}) {
    if (std::ranges::count(fields_, via_field(via)) != 0) return via;
  }
  return Via::either;
}

bool Pending::has_said(const std::string& remark) const {
  const auto is_said = [&](std::string_view text) {
    return std::ranges::count(fields_, field("said", trim(text))) != 0;
  };
  return is_said(remark) || std::ranges::any_of(split(remark, ";"), is_said);
}

}  // namespace weft::tool
