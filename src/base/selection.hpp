// A list that picks links, interfaces or devices, in the styles of UCX, Open MPI and NCCL. docs/settings.md gives the
// rules.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/socket.hpp"

namespace weft {

class Selection {
 public:
  struct Item {
    std::string name;  // "eth0"; or "eth0:1" and "mlx5_0:1", which are parts of what stands before the colon
    SocketAddress address{};
  };
  // Whether every host has the same items. If so, a word must spell one in full, even to exclude it.
  enum class Names : std::uint8_t { fixed, of_this_host };

  // Throws Error, which names `variable`, if a word is malformed.
  Selection(std::string_view variable, std::span<const std::string> words, Names names = Names::of_this_host);

  // Positions in `items`, in the order of the words that pick them.
  std::vector<std::size_t> pick(std::span<const Item> items) const;
  // The first name that must be among `items`, and is not. A pattern or a subnet may match nothing.
  std::optional<std::string> missing(std::span<const Item> items) const;
  // Whether a word asks for this item or a part of it, as opposed to leaving it in.
  bool asks_for(const Item& item) const;

 private:
  struct Term {
    enum class Kind : std::uint8_t { name, exact_name, pattern, subnet };
    bool matches(const Item& item) const;

    Kind kind = Kind::name;
    bool excluded = false;
    std::string text{};
    SocketAddress network{};
    std::size_t prefix_bits = 0;
  };

  static Term read_term(std::string_view variable, std::string_view word);
  std::vector<std::size_t> matched_by(const Term& term, std::span<const Item> items) const;

  Names names_;
  std::vector<Term> terms_;
};

}  // namespace weft
