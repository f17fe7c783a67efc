// The checks of weft doctor. As text, each is printed as it comes; as JSON, all at the end.
#pragma once

#include <cstdio>
#include <string>
#include <vector>

#include "commands.hpp"
#include "json.hpp"

namespace weft::tool {

class Report {
 public:
  enum class Verdict : std::uint8_t { ok, absent, warning, failed };

  explicit Report(Format format) : format_(format) {}

  void add(Verdict verdict, const std::string& subject, const std::string& finding, const std::string& remedy = "") {
    const std::string_view word = name_of(verdict);
    failures_ += verdict == Verdict::failed ? 1 : 0;
    checks_.push_back({{"subject", subject}, {"verdict", word}, {"finding", finding}, {"remedy", remedy}});
    if (format_ != Format::text) return;
    fmt::print("{:8} {:14} {}\n", word, subject, finding);
    if (!remedy.empty()) fmt::print("{:23} Remedy: {}\n", "", remedy);
    std::fflush(stdout);
  }

  // Throws Error if a check has failed.
  void finish() const {
    std::optional<Error> failure;
    if (failures_ != 0) failure.emplace(Errc::unreachable, fmt::format("{} check(s) failed", failures_));
    if (format_ == Format::json) return finish_json({{"checks", checks_}}, failure);
    if (failure) throw Error(*failure);
  }

 private:
  static std::string_view name_of(Verdict verdict) {
    switch (verdict) {
      case Verdict::ok: return "ok";
      case Verdict::absent: return "absent";
      case Verdict::warning: return "warning";
      case Verdict::failed: return "failed";
    }
    return "";
  }

  Format format_;
  std::vector<Record> checks_;
  std::size_t failures_ = 0;
};

}  // namespace weft::tool
