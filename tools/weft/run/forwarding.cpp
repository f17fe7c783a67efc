#include "run/forwarding.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <regex>

#include "base/settings.hpp"
#include "base/text.hpp"

namespace weft::tool {
namespace {

constexpr const char* forwarding_parameter = "mca_base_env_list";
constexpr const char* forwarding_variable = "OMPI_MCA_mca_base_env_list";

// But for those that the command gives its ranks itself.
std::vector<std::string> names_to_forward(const CommandLine& line, const Variables& variables) {
  std::vector<std::string> names;
  for (const auto& [name, value] : variables.all()) {
    if (!name.starts_with("OMPI_")) names.push_back(name);
  }
  if (!environment("FI_PROVIDER").empty()) names.emplace_back("FI_PROVIDER");
  for (char* const* entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("UCX_")) names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const Setting& setting : setting_table()) {
    if (std::getenv(setting.variable().c_str()) != nullptr) names.push_back(setting.variable());
  }
  std::erase_if(names, [&](const std::string& name) { return line.variables.contains(name); });
  return names;
}

// Open MPI's files of parameters. A later one overrules an earlier.
std::vector<std::string> parameter_files(const Job& job) {
  const CommandLine& line = job.line();
  std::vector<std::string> files = split(line.value_of("OMPI_MCA_mca_base_param_files"), ",:");
  std::ranges::reverse(files);
  if (files.empty()) {
    const std::filesystem::path library = job.mpi() == Mpi::open_mpi ? canonical(job.mpi_library().path) : "/usr/lib/";
    const std::filesystem::path own = library.parent_path() / "../etc/openmpi-mca-params.conf";
    files = {access(own.c_str(), F_OK) == 0 ? own : "/etc/openmpi/openmpi-mca-params.conf",
             environment("HOME") + "/.openmpi/mca-params.conf"};
  }
  for (const std::string& list :
       {line.option({"-am"}).value_or(""),
        line.option({"--tune"}).value_or(line.value_of("OMPI_MCA_mca_base_envar_file_prefix"))}) {
    for (const std::string& file : split(list, ",")) files.push_back(file);
  }
  return files;
}

// What those files forward. A variable in the environment replaces that, and so has to repeat it.
struct Forwarded {
  std::vector<std::string> by_x;  // NAME, or NAME=VALUE
  std::string list;
};

Forwarded read_forwarded(const std::vector<std::string>& files) {
  Forwarded forwarded;
  for (const std::string& name : files) {
    std::error_code error;
    if (!std::filesystem::is_regular_file(name, error)) continue;  // a pipe can be read only once
    std::ifstream file(name);
    for (std::string line; std::getline(file, line);) {
      if (trim(line).empty() || trim(line).starts_with('#')) continue;
      static const std::regex x(R"((?:^|\s)--?x\s+(\w+)(?:\s*=\s*("[^"]*"|'[^']*'|\S+))?)");
      static const std::regex list(R"(^\s*mca_base_env_list\s*=(.*)|-mca\s+mca_base_env_list\s+("[^"]*"|\S+))");
      for (std::sregex_iterator each(line.begin(), line.end(), x); each != std::sregex_iterator(); ++each) {
        forwarded.by_x.push_back(each->str(1) + ((*each)[2].matched ? fmt::format("={}", unquote(each->str(2))) : ""));
      }
      if (std::smatch found; std::regex_search(line, found, list))
        forwarded.list = unquote(found.str(1) + found.str(2));
    }
  }
  return forwarded;
}

}  // namespace

void forward_through_open_mpi(const Job& job, Variables& variables) {
  const CommandLine& line = job.line();
  const std::vector<std::string> names = names_to_forward(line, variables);
  const auto then_names = [&](std::vector<std::string> first) {
    first.insert(first.end(), names.begin(), names.end());
    return first;
  };
  const Forwarded in_files = read_forwarded(parameter_files(job));
  const std::string list = forwarding_variable;
  const std::string own = line.value_of(list).empty() ? in_files.list : line.value_of(list);
  if (own.empty()) {
    // Version 4 refuses that list together with -x, which may stand in files that are not read here. So these are where
    // it keeps the -x of its files, and the patterns that version 5 always passes on.
    variables.extend(list + "_internal", ";", then_names(in_files.by_x));
    variables.extend("PMIX_MCA_pmdl_ompi_include_envars", ",", then_names({"OMPI_*", "OPAL_*"}));
  } else {
    // A list of the user's has to grow: a rank without the preload would run on UCX, and reach no other.
    const std::string chosen = line.value_of(list + "_delimiter");
    const std::string separator = chosen.empty() ? ";" : chosen;
    variables.extend(list, separator, then_names(split(own, separator.c_str())));
  }
}

void forward_by_options(const CommandLine& line, const Variables& variables, std::vector<std::string>& command) {
  if (line.launcher.filename().native().ends_with(".hydra")) {
    if (!line.option({"-genvnone", "-genvlist", "-envnone", "-envlist"})) return;
    std::vector<std::string> names = names_to_forward(line, variables);
    std::ranges::sort(names);  // it refuses a name that is given twice
    names.erase(std::ranges::unique(names).begin(), names.end());
    for (const std::string& name : names) command.insert(command.begin() + 1, {"-genv", name, environment(name)});
  } else if (line.variables.contains(forwarding_variable)) {
    // An --mca would replace the list that the environment has.
    const auto name = std::ranges::find(command, forwarding_parameter);
    if (command.end() - name >= 2 && name != command.begin() && name[-1].ends_with("mca"))
      name[1] = environment(forwarding_variable);
  }
}

}  // namespace weft::tool
