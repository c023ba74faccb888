// A libcuda for CUDA 12.0 that does nothing. It prints each function that it is asked for and has.
#include <stdio.h>
#include <string.h>

enum { VERSION = 12000, INVALID_VALUE = 1 };

static int succeed(void) { return 0; }

static int get_version(int *version) {
    *version = VERSION;
    return 0;
}

static int elapsed_time(float *milliseconds, void *start, void *end) {
    *milliseconds = (char *)end - (char *)start;
    return 0;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *found) {
    *function = NULL;
    if (version > VERSION) return INVALID_VALUE;
    puts(name);
    fflush(stdout);
    *function = succeed;
    if (!strcmp(name, "cuDriverGetVersion")) *function = get_version;
    if (!strcmp(name, "cuEventElapsedTime")) *function = elapsed_time;
    return 0;
}
