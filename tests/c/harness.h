// Tests and their checks. Each test runs in a process of its own, which the first failed check ends.
#ifndef WEFT_TESTS_C_HARNESS_H
#define WEFT_TESTS_C_HARNESS_H

#include <string.h>
#include <weft/weft.h>

#define KIB ((size_t)1024)
#define MIB (KIB * KIB)
#define MILLISECOND ((weft_duration)1000000)
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define DEFINE_TEST(name, per_link)                                                              \
  static void name(void);                                                                        \
  __attribute__((constructor)) static void add_##name(void) { add_test(#name, name, per_link); } \
  static void name(void)
// It runs on each link, which is then the only one that its workers have.
#define LINK_TEST(name) DEFINE_TEST(name, true)
// It runs once, on shm.
#define TEST(name) DEFINE_TEST(name, false)

#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
// The call gives that status, and `text` is a part of weft_last_error().
#define FAILS(call, status, text) check_status(call, status, text, #call, __FILE__, __LINE__)
#define GIVES(call, status) FAILS(call, status, "")
#define OK(call) GIVES(call, WEFT_OK)
#define REFUSES(call, argument) FAILS(call, WEFT_INVALID_ARGUMENT, "`" argument "`")
// Makes a posting call, of which the last argument is left out, and gives its request.
#define POST(function, ...) (OK(function(__VA_ARGS__, &last_posted)), last_posted)
// The same, and then the operation must succeed.
#define RUN(...) OK(weft_request_finish(POST(__VA_ARGS__), NULL))

extern const char* link_name;
extern weft_request* last_posted;

void add_test(const char* name, void (*body)(void), bool per_link);
void check(bool holds, const char* condition, const char* file, int line);
void check_status(weft_status got, weft_status wanted, const char* text, const char* call, const char* file, int line);
// Ends this process if the test takes too long.
void start_time_limit(void);

static inline bool equal(const char* one, const char* other) { return strcmp(one, other) == 0; }

#endif
