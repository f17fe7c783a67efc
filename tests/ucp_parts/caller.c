// Leaves its directory, makes the process's first UCP calls from several threads at once, and prints the outcome.
#include <pthread.h>
#include <stdio.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

enum { callers = 8 };
static pthread_barrier_t start;

static void* call(void* status) {
  ucp_config_t* config = NULL;
  pthread_barrier_wait(&start);
  *(ucs_status_t*)status = ucp_config_read(NULL, NULL, &config);
  if (config != NULL) ucp_config_release(config);
  return NULL;
}

int main(void) {
  pthread_t threads[callers];
  ucs_status_t statuses[callers];
  if (chdir("/") != 0 || pthread_barrier_init(&start, NULL, callers) != 0) return 2;
  for (int each = 0; each < callers; ++each) {
    if (pthread_create(&threads[each], NULL, call, &statuses[each]) != 0) return 2;
  }
  int failures = 0;
  for (int each = 0; each < callers; ++each) {
    pthread_join(threads[each], NULL);
    failures += statuses[each] != UCS_OK;
  }
  unsigned major = 9;
  unsigned minor = 9;
  unsigned release = 9;
  ucp_get_version(&major, &minor, &release);
  printf("version %u.%u, %d failures\n", major, minor, failures);
  return failures != 0;
}
