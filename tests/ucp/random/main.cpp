// ucp_random FIRST COUNT: runs the random programs of those seeds, and prints their transcripts.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdio>

#include "ucp/random/program.hpp"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Dl_info library{};
  dladdr(dlsym(RTLD_DEFAULT, "ucp_init_version"), &library);
  std::fprintf(stderr, "UCP %s from %s\n", ucp_get_version_string(), library.dli_fname);

  const std::uint64_t first = std::stoull(argv[1]);
  const std::uint64_t count = std::stoull(argv[2]);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    alarm(30);
    std::printf("seed %lu: starts\n", seed);
    weft::test::ucx::Program(seed).run();
  }
}
