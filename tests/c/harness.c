// c_api_test shm|tcp|udp|once [TEST]: runs the tests for that link, or those that run once. They use only loopback.
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

const char* link_name;
weft_request* last_posted;

static struct test {
  const char* name;
  void (*body)(void);
  bool per_link;
} tests[128];
static size_t test_count;

void add_test(const char* name, void (*body)(void), bool per_link) {
  CHECK(test_count < COUNT(tests));
  tests[test_count++] = (struct test){name, body, per_link};
}

void check(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  _exit(EXIT_FAILURE);
}

void check_status(weft_status got, weft_status wanted, const char* text, const char* call, const char* file, int line) {
  if (got == wanted && strstr(weft_last_error(), text) != NULL) return;
  fprintf(stderr, "%s:%d: %s\n  wanted %s, with \"%s\"\n  got %s, with \"%s\"\n", file, line, call,
          weft_status_text(wanted), text, weft_status_text(got), weft_last_error());
  _exit(EXIT_FAILURE);
}

void start_time_limit(void) {
  const char* const slowdown = getenv("TEST_SLOWDOWN");
  alarm(30 * (slowdown != NULL ? (unsigned)atoi(slowdown) : 1));
}

// The developer's own settings must not reach the tests.
static void clear_settings(void) {
  for (char** entry = environ; *entry != NULL;) {
    char name[256];
    if (strncmp(*entry, "WEFT_", 5) == 0 && sscanf(*entry, "%255[^=]", name) == 1 && getenv(name) != NULL) {
      unsetenv(name);
      entry = environ;
    } else {
      ++entry;
    }
  }
}

static bool passes(const struct test* test) {
  const pid_t child = fork();
  CHECK(child >= 0);
  if (child == 0) {
    start_time_limit();
    test->body();
    exit(EXIT_SUCCESS);
  }
  int status;
  CHECK(waitpid(child, &status, 0) == child);
  printf("%s: %s\n", test->name, status == 0 ? "ok" : WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "FAILED");
  fflush(stdout);
  return status == 0;
}

int main(int argc, char** argv) {
  CHECK(argc > 1);
  const bool per_link = !equal(argv[1], "once");
  link_name = per_link ? argv[1] : "shm";
  clear_settings();
  setenv("WEFT_INTERFACES", "lo", 1);
  setenv("WEFT_LINKS", link_name, 1);
  size_t run = 0, failed = 0;
  for (const struct test* test = tests; test < tests + test_count; ++test) {
    if (test->per_link != per_link || (argc > 2 && !equal(argv[2], test->name))) continue;
    ++run;
    failed += !passes(test);
  }
  printf("%zu of %zu failed\n", failed, run);
  return run != 0 && failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
