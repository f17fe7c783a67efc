// Implements Selection.
#include "base/selection.hpp"

#include <arpa/inet.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/predicate.hpp>
#include <charconv>

#include "base/error.hpp"

namespace weft {
namespace {

using boost::algorithm::iequals;

std::string whole_of(const std::string& name) { return name.substr(0, name.find(':')); }

// "eth" is the stem of eth0, and "mlx5" of mlx5_0, but "eth1" is not that of eth10.
bool is_stem(const std::string& stem, const std::string& name) {
  if (name.size() <= stem.size() || !boost::algorithm::istarts_with(name, stem)) return false;
  return std::isdigit(static_cast<unsigned char>(stem.back())) == 0 || name[stem.size()] == '_';
}

std::optional<SocketAddress> read_ip(const std::string& text) {
  std::array<std::byte, 16> ip{};
  if (inet_pton(AF_INET, text.c_str(), ip.data()) == 1) return SocketAddress(std::span(ip).first(4), 0);
  if (inet_pton(AF_INET6, text.c_str(), ip.data()) == 1) return SocketAddress(ip, 0);
  return std::nullopt;
}

}  // namespace

Selection::Selection(std::string_view variable, std::span<const std::string> words, Names names) : names_(names) {
  const bool all_excluded = !words.empty() && words.front().starts_with('^');
  bool marked = false;  // a ^ may stand apart from its word
  for (std::string_view word : words) {
    for (; word.starts_with('^'); word.remove_prefix(1)) marked = true;
    if (word.empty()) continue;
    terms_.push_back(read_term(variable, word));
    terms_.back().excluded = std::exchange(marked, false) || all_excluded;
  }
  if (marked) fail(Errc::invalid_argument, "{}: nothing follows the ^, which marks what to leave out", variable);
  if (words.empty() || all_excluded) terms_.push_back({.kind = Term::Kind::pattern, .text = "*"});
}

Selection::Term Selection::read_term(std::string_view variable, std::string_view word) {
  using enum Term::Kind;
  if (word.starts_with('=')) return {.kind = exact_name, .text = std::string(word.substr(1))};
  if (iequals(word, "all")) return {.kind = pattern, .text = "*"};
  const std::size_t slash = word.find('/');
  const std::optional<SocketAddress> network = read_ip(std::string(word.substr(0, slash)));
  if (!network && slash == std::string_view::npos) {
    return {.kind = word.find_first_of("*?[") == std::string_view::npos ? name : pattern, .text = std::string(word)};
  }
  const std::size_t most = network ? 8 * network->ip().size() : 0;
  std::size_t bits = most;
  bool sound = network.has_value();
  if (slash != std::string_view::npos) {
    const auto [end, error] = std::from_chars(word.data() + slash + 1, word.data() + word.size(), bits);
    sound = sound && error == std::errc() && end == word.data() + word.size() && bits <= most;
  }
  if (!sound) fail(Errc::invalid_argument, "{}: \"{}\" is not a subnet such as 10.1.0.0/16", variable, printable(word));
  return {.kind = subnet, .text = std::string(word), .network = *network, .prefix_bits = bits};
}

bool Selection::Term::matches(const Item& item) const {
  if (kind == Kind::subnet) return network.shares_prefix(item.address, prefix_bits);
  if (kind != Kind::pattern) return iequals(text, item.name) || (excluded && iequals(text, whole_of(item.name)));
  const auto fits = [&](const std::string& subject) {
    return fnmatch(text.c_str(), subject.c_str(), FNM_CASEFOLD) == 0;
  };
  // Only a pattern such as 10.1.* is meant for addresses. "f*" is not.
  const bool dotted = item.address.family() == AF_INET && text.find('.') != std::string::npos;
  return fits(item.name) || fits(whole_of(item.name)) || (dotted && fits(item.address.host()));
}

// A name is read in the narrowest way that matches anything.
std::vector<std::size_t> Selection::matched_by(const Term& term, std::span<const Item> items) const {
  std::vector<std::size_t> found;
  const auto collect = [&](const auto& fits) {
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (fits(items[index])) found.push_back(index);
    }
    return !found.empty();
  };
  if (collect([&](const Item& item) { return term.matches(item); })) return found;
  if (collect([&](const Item& item) { return iequals(term.text, whole_of(item.name)); })) return found;
  if (term.kind == Term::Kind::name && names_ == Names::of_this_host) {
    collect([&](const Item& item) { return is_stem(term.text, item.name); });
  }
  return found;
}

std::vector<std::size_t> Selection::pick(std::span<const Item> items) const {
  std::vector<bool> settled(items.size());
  std::vector<std::size_t> picked;
  for (const bool excluded : {true, false}) {
    for (const Term& term : terms_) {
      if (term.excluded != excluded) continue;
      for (const std::size_t index : matched_by(term, items)) {
        if (!excluded && !settled[index]) picked.push_back(index);
        settled[index] = true;
      }
    }
  }
  return picked;
}

std::optional<std::string> Selection::missing(std::span<const Item> items) const {
  for (const Term& term : terms_) {
    const bool is_name = term.kind == Term::Kind::name || term.kind == Term::Kind::exact_name;
    if (is_name && (!term.excluded || names_ == Names::fixed) && matched_by(term, items).empty()) return term.text;
  }
  return std::nullopt;
}

bool Selection::asks_for(const Item& item) const {
  return std::ranges::any_of(terms_, [&](const Term& term) {
    return !term.excluded && term.text != "*" && (term.matches(item) || iequals(whole_of(term.text), item.name));
  });
}

}  // namespace weft
