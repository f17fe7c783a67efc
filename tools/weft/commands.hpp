// The subcommands, once their arguments are parsed. Each throws Error if it fails.
#pragma once

#include <string>
#include <vector>

#include "perf/perf.hpp"

namespace weft::tool {

enum class Format { text, json, markdown };

void show_info(Format format);
void show_config(Format format);

struct PerfCommand {
  Plan plan;
  std::string listen;   // with one of these two, this is one side of two hosts
  std::string connect;  //
};
void run_perf(const PerfCommand& command, Format format);

// With `listen` or `connect`, checks the links between two hosts in place of those within this one.
void run_doctor(const std::string& listen, const std::string& connect, Format format);

// The API through which a program reaches Weft: UCX's, libfabric's, or the faster of those that it has.
enum class Via { ucp, ofi, either };

// Becomes `command`, with the variables that put it on Weft. With no command, prints those. `sockets` adds the
// library for socket programs.
void run_on_weft(Via via, bool sockets, std::vector<std::string> command);

}  // namespace weft::tool
