// Reads the command of `weft run`: its launcher, what that is told, and the programs that it starts.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace weft::tool {

struct CommandLine {
  std::filesystem::path launcher;    // its real file; empty if the command is none
  std::vector<std::string> options;  // the words before and between the programs
  // Those that it gives the ranks, as with -x, -genv or env. An --mca is here under the name of its variable.
  std::map<std::string, std::string> variables;
  // One for each part of an MPMD job, behind wrappers such as numactl. One that was not found is empty.
  std::vector<std::filesystem::path> programs;
  bool may_drop_variables = false;  // a script, a shell, `env -u` or `env -i` stands before a rank's program

  // What the ranks will see: the command's value, or else the environment's. Empty if it is unset.
  std::string value_of(const std::string& variable) const;
  // The value of the first of these options that is given. "--name" stands for "-name" too.
  std::optional<std::string> option(std::initializer_list<std::string_view> names) const;
};

// `file` is the command's own, if its first word is not to be looked up.
CommandLine read_command_line(const std::vector<std::string>& words, std::filesystem::path file);

}  // namespace weft::tool
