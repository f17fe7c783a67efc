#include "run/binary.hpp"

#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace weft::tool {
namespace {

// It is empty unless the file holds that whole range.
template <class T>
std::vector<T> read_array(std::ifstream& file, std::uint64_t offset, std::uint64_t bytes) {
  const std::streamoff end = file.seekg(0, std::ios::end).tellg();
  if (end < 0 || offset > static_cast<std::uint64_t>(end) || bytes > end - offset) return {};
  std::vector<T> items(bytes / sizeof(T));
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(items.size() * sizeof(T)));
  return file ? items : std::vector<T>();
}

// What a command prints; nothing if it cannot start.
std::string output_of(std::vector<std::string> command) {
  std::array<int, 2> ends{};
  const Fd reader("pipe2", [&] { return pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[0] : -1; });
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  const bool started = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ) == 0;
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = read(reader.get(), piece.data(), piece.size())) > 0;) {
    output.append(piece.data(), static_cast<std::size_t>(size));
  }
  if (started) waitpid(child, nullptr, 0);
  return output;
}

}  // namespace

std::optional<Binary> read_binary(const std::filesystem::path& path) {
  using Header = ElfW(Ehdr);
  using Section = ElfW(Shdr);
  using Symbol = ElfW(Sym);
  std::ifstream file(path, std::ios::binary);
  const auto header = read_array<Header>(file, 0, sizeof(Header));
  if (header.empty() || std::memcmp(header[0].e_ident, ELFMAG, SELFMAG) != 0) return {};
  if (header[0].e_shentsize != sizeof(Section)) return {};
  const auto sections = read_array<Section>(file, header[0].e_shoff, header[0].e_shnum * sizeof(Section));
  const auto table = std::ranges::find(sections, ElfW(Word){SHT_DYNSYM}, &Section::sh_type);
  if (table == sections.end() || table->sh_link >= sections.size()) return {};
  const auto names = read_array<char>(file, sections[table->sh_link].sh_offset, sections[table->sh_link].sh_size);
  if (names.empty() || names.back() != '\0') return {};

  Binary binary{.path = path};
  for (const Symbol& symbol : read_array<Symbol>(file, table->sh_offset, table->sh_size)) {
    if (symbol.st_name >= names.size()) return {};
    const std::string_view name = &names[symbol.st_name];
    if (name.starts_with("_Z")) continue;  // C++ has most of the symbols, and none that matter here
    (symbol.st_shndx == SHN_UNDEF ? binary.imports : binary.exports).emplace(name);
  }
  return binary;
}

std::optional<std::vector<std::filesystem::path>> libraries_of(const std::filesystem::path& file,
                                                               bool with_library_path) {
  std::vector<std::string> command{"/usr/bin/env", "-u", "LD_PRELOAD", "ldd", absolute(file)};
  if (!with_library_path) command.insert(command.begin() + 1, {"-u", "LD_LIBRARY_PATH"});
  const std::string output = output_of(command);
  if (output.empty() || output.find("=> not found") != std::string::npos) return {};
  std::vector<std::filesystem::path> libraries;
  for (const std::string& line : split(output, "\n")) {  // "\tNAME => PATH (ADDRESS)", or "\tPATH (ADDRESS)"
    const std::size_t arrow = line.find(" => ");
    const std::size_t start = arrow == std::string::npos ? 1 : arrow + 4;
    const std::filesystem::path path = line.substr(start, line.rfind(" (") - start);
    if (arrow != std::string::npos || path.has_parent_path()) libraries.push_back(path);
  }
  return libraries;
}

std::vector<Binary> read_with_libraries(const std::filesystem::path& file) {
  std::optional<Binary> binary = read_binary(file);
  const auto libraries = binary ? libraries_of(file) : std::nullopt;
  if (!libraries) return {};
  std::vector<Binary> all;
  all.push_back(std::move(*binary));
  for (const std::filesystem::path& library : *libraries) {
    binary = read_binary(library);
    if (!binary) return {};
    all.push_back(std::move(*binary));
  }
  return all;
}

}  // namespace weft::tool
