// Makes a worker, then opens the library that it is given, and prints what it has mapped.
#include <dlfcn.h>
#include <stdio.h>
#include <ucp/api/ucp.h>

int main(int count, char** arguments) {
  const ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
  const ucp_worker_params_t worker_params = {0};
  ucp_context_h context = NULL;
  ucp_worker_h worker = NULL;
  if (count != 2 || ucp_init(&params, NULL, &context) != UCS_OK) return 2;
  if (ucp_worker_create(context, &worker_params, &worker) != UCS_OK) return 2;
  if (dlopen(arguments[1], RTLD_NOW) == NULL) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  FILE* const maps = fopen("/proc/self/maps", "r");
  if (maps == NULL) return 2;
  for (int letter = 0; (letter = getc(maps)) != EOF;) putchar(letter);
  fclose(maps);
  ucp_worker_destroy(worker);
  ucp_cleanup(context);
  return 0;
}
