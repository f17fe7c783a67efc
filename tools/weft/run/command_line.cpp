#include "run/command_line.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <span>

#include "base/text.hpp"
#include "preload/launchers.hpp"
#include "run/binary.hpp"
#include "run/variables.hpp"

namespace weft::tool {
namespace {

bool is_among(std::string_view word, std::string_view words) {
  return std::ranges::count(split(words, " "), word) != 0;
}

// "name" for "-name", "--name" and "--name=value". Empty if the word is no option.
std::string_view option_name(std::string_view word) {
  if (!word.starts_with('-')) return {};
  word.remove_prefix(word.starts_with("--") ? 2 : 1);
  return word.substr(0, word.find('='));
}

// Those that change nothing in the program that they start.
constexpr std::string_view wrappers = "env numactl taskset hwloc-bind nice chrt ionice stdbuf nohup time timeout";
// The options whose values may happen to be the names of programs. Any other value is passed over since it is none.
constexpr std::string_view options_with_a_word =
    "map-by rank-by bind-to host hosts H launcher launcher-exec bootstrap bootstrap-exec x genvlist envlist "
    "job-name J partition nodelist output output-filename outfile-pattern errfile-pattern tune am hostfile machinefile "
    "app configfile multi-prog path";

// The file that execvp() would run in `folder`; empty if there is none.
std::filesystem::path find_program(const std::filesystem::path& word, const std::filesystem::path& folder) {
  std::vector<std::string> search = split(word.has_parent_path() ? "" : environment("PATH"), ":");
  search.emplace_back();  // where launchers look last
  for (const std::string& each : search) {
    std::filesystem::path file = folder / each / word;
    std::error_code error;
    if (is_regular_file(file, error) && access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

bool is_script_or_shell(const std::filesystem::path& program) {
  return is_among(program.filename().native(), "sh bash dash ksh zsh csh tcsh") || std::ifstream(program).get() == '#';
}

// Reads one part of a job, as far as its program. Launchers have hundreds of options, so this knows few of them, and
// takes the first word that can be run.
std::filesystem::path read_part(std::span<const std::string> words, CommandLine& line, std::filesystem::path& folder) {
  bool named_elsewhere = false;  // the programs are named, or looked for, elsewhere
  bool in_env = false;
  for (std::size_t index = 0; index < words.size();) {
    const std::string& word = words[index];
    const std::string_view name = option_name(word);
    const std::size_t equals = word.find('=');
    const std::size_t left = words.size() - index - 1;
    std::size_t count = 1;
    if (is_among(name, "mca gmca omca prtemca pmixmca env genv") && left >= 2 &&
        words[index + 1].find('=') == std::string::npos) {
      line.variables[(name.ends_with("env") ? "" : "OMPI_MCA_") + words[index + 1]] = words[index + 2];
      count = 3;
    } else if (is_among(name, "wdir wd chdir") && left >= 1) {
      count = equals == std::string::npos ? 2 : 1;
      folder = count == 2 ? words[index + 1] : word.substr(equals + 1);
    } else if (!name.empty()) {
      named_elsewhere = named_elsewhere || is_among(name, "app configfile multi-prog path");
      if (in_env && is_among(name, "u unset i ignore-environment")) line.may_drop_variables = true;
      const bool word_follows = equals == std::string::npos && left >= 1 && is_among(name, options_with_a_word);
      if (word_follows && words[index + 1].find('=') == std::string::npos) count = 2;
    } else if (std::filesystem::path file = find_program(word, folder); !file.empty()) {
      if (!is_among(file.filename().native(), wrappers)) return named_elsewhere ? "" : file;
      in_env = file.filename() == "env";
    } else if (equals != std::string::npos) {
      line.variables[word.substr(0, equals)] = word.substr(equals + 1);
    }
    for (; count != 0; --count) line.options.push_back(words[index++]);
  }
  return {};
}

}  // namespace

std::string CommandLine::value_of(const std::string& variable) const {
  const auto found = variables.find(variable);
  return found != variables.end() ? found->second : environment(variable);
}

std::optional<std::string> CommandLine::option(std::initializer_list<std::string_view> names) const {
  const auto is_meant = [&](std::string_view word) {
    return std::ranges::count(names, option_name(word), option_name) != 0;
  };
  const auto found = std::ranges::find_if(options, is_meant);
  if (found == options.end()) return {};
  if (const std::size_t equals = found->find('='); equals != std::string::npos) return found->substr(equals + 1);
  return found + 1 == options.end() ? "" : found[1];
}

CommandLine read_command_line(const std::vector<std::string>& words, std::filesystem::path file) {
  CommandLine line;
  if (words.empty()) return line;
  if (file.empty()) file = find_program(words[0], {});
  std::filesystem::path folder;
  // A script of a launcher's name may add anything, so the preload waits for the launcher that it starts.
  if (!is_launcher_name(std::filesystem::path(words[0]).filename().native()) || !read_binary(file)) {
    line.programs = {file.empty() ? file : read_part(words, line, folder)};
    return line;
  }
  line.launcher = canonical(file);
  for (auto start = words.begin(); start != words.end();) {
    const auto end = std::find(start + 1, words.end(), ":");
    line.programs.push_back(read_part({start + 1, end}, line, folder));
    start = end;
  }
  line.may_drop_variables = line.may_drop_variables || std::ranges::any_of(line.programs, is_script_or_shell);
  return line;
}

}  // namespace weft::tool
