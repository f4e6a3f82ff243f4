/* Hiding a shared library from dlopen, which the test program's link wraps. */
#include <stdio.h>
#include <string.h>

#include "test/harness.h"

void *__real_dlopen(const char *name, int flags);
void *__wrap_dlopen(const char *name, int flags);

static const char *hidden;

void *__wrap_dlopen(const char *name, int flags) {
    if (!hidden || !name || !strstr(name, hidden))
        return __real_dlopen(name, flags);
    char nowhere[256];
    snprintf(nowhere, sizeof nowhere, "/proc/none/%s", name);
    return __real_dlopen(nowhere, flags);
}

void library_hide(const char *name) {
    hidden = name;
}
