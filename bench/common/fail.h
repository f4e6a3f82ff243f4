/* A benchmark that meets an error says why and ends: no figure is better than a wrong one. */
#ifndef BENCH_FAIL_H
#define BENCH_FAIL_H

#include <stddef.h>

#include "xmem.h"

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These end the program with xmem's own message if the call that gave their argument failed. */
void succeed(XStatus status);
void *made(void *result);

/* A zeroed array, for free(). */
void *new_array(size_t count, size_t size);

#endif
