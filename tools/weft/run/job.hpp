// What a job is made of, as far as its files tell: which MPI it runs on, and which of that one's calls it can make.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "run/binary.hpp"
#include "run/command_line.hpp"

namespace weft::tool {

enum class Mpi { unknown, open_mpi, mpich, intel };

class Job {
 public:
  explicit Job(CommandLine line);

  const CommandLine& line() const { return line_; }
  Mpi mpi() const { return mpi_; }
  // Unless the MPI is unknown: its library, and whether that or one that was loaded with it exports `symbol`.
  const Binary& mpi_library() const { return binaries_[mpi_index_]; }
  bool mpi_exports(std::string_view symbol) const;

  // The first MPI call of the job's that begins with one of `prefixes`; empty if there is none. The prefixes are in
  // lower case, so that they fit Fortran's spellings too.
  std::string call_among(std::span<const std::string_view> prefixes) const;
  // Why it may make other calls than those; empty if it cannot.
  const std::string& doubt() const { return doubt_; }
  // Whether a program, or one of its libraries, imports `symbol`.
  bool imports(std::string_view symbol) const;

 private:
  void add_program(const std::filesystem::path& program);
  bool adopt(std::vector<Binary> binaries);

  CommandLine line_;
  Mpi mpi_ = Mpi::unknown;
  std::vector<Binary> binaries_;  // a program of that MPI, and its libraries; or else the last program
  std::size_t mpi_index_ = 0;
  std::set<std::string> calls_;
  std::string doubt_;
};

// What `weft run` has to say about a job, in one line.
struct Remark {
  std::string effect;  // empty if there is nothing to say
  std::string cause;
};

inline Remark unused_because(std::string cause) { return {"the job will not use Weft", std::move(cause)}; }

}  // namespace weft::tool
