// The ways in which a program can come to have other pages at the address of a buffer.
#pragma once

#include <functional>
#include <random>
#include <span>
#include <string_view>

namespace weft::test {

using Memory = std::span<std::byte>;

struct Replacement {
  std::string_view name;
  // Makes a buffer of `size` bytes, a multiple of the page size. Calls `use` with it, replaces some or all of its
  // pages, calls `use` again, and frees it.
  void (*run)(std::size_t size, std::mt19937_64& random, const std::function<void(Memory)>& use);
};

std::span<const Replacement> replacements();

}  // namespace weft::test
