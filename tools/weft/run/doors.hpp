// The libraries through which a job reaches Weft.
#pragma once

#include <filesystem>
#include <string>

#include "commands.hpp"
#include "run/command_line.hpp"
#include "run/variables.hpp"

namespace weft::tool {

struct Door {
  std::filesystem::path library;  // empty if the job is not offered it
  std::string obstacle;           // why the job cannot take it; empty if it can

  bool offered() const { return !library.empty(); }
  bool open() const { return obstacle.empty(); }
};

struct Doors {
  Door ucp;
  Door provider;
  std::filesystem::path preload;  // libweft-run.so; empty if it cannot be preloaded
};

// Weft's libraries lie beside this program's own folder, in an installed tree and in a build tree alike.
std::filesystem::path installed_root();

// The loader splits LD_PRELOAD at a space or a colon, and knows no escape.
bool can_preload(const std::filesystem::path& library);
std::string why_not_preloaded(const std::filesystem::path& library);
void preload(const std::vector<std::string>& libraries, Variables& variables);

// Throws Error if there is none to offer.
Doors find_doors(Via via, const CommandLine& line);

// Adds what makes a process find them.
void offer(const Doors& doors, Variables& variables);

// Whether a list such as "a,b" or "^a,b", as libfabric and Open MPI have them, lets `name` in. An empty one does.
bool list_allows(std::string_view list, std::string_view name);

}  // namespace weft::tool
