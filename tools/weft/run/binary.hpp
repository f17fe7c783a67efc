// What can be learnt about a program or a shared library without running it.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace weft::tool {

// An ELF file's dynamic symbols.
struct Binary {
  std::filesystem::path path;
  std::set<std::string, std::less<>> imports;
  std::set<std::string, std::less<>> exports;
};

// Nothing if it is a script, is linked statically, is damaged or is for another kind of machine.
std::optional<Binary> read_binary(const std::filesystem::path& path);

// The shared libraries that the loader gives `file`. Nothing if one is missing, or if there is no `ldd`.
std::optional<std::vector<std::filesystem::path>> libraries_of(const std::filesystem::path& file,
                                                               bool with_library_path = true);

// `file`, and then its libraries. It is empty unless all can be read.
std::vector<Binary> read_with_libraries(const std::filesystem::path& file);

}  // namespace weft::tool
