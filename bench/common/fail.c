#include "fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

void succeed(XStatus status) {
    if (status != XM_OK)
        fail("%s", xm_last_error());
}

void *made(void *result) {
    if (!result)
        fail("%s", xm_last_error());
    return result;
}

void *new_array(size_t count, size_t size) {
    void *array = calloc(count, size);
    if (!array)
        fail("no memory for %zu items of %zu bytes", count, size);
    return array;
}
