/* Errors for the user. All of these return false after a failure, so that steps can be joined with &&. */
#ifndef TRANSFORMER_COMPLAIN_H
#define TRANSFORMER_COMPLAIN_H

#include <stdbool.h>

#include <xmem.h>

/* Writes one line to standard error, with control characters as \xNN. */
bool complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether a call of the library has succeeded. If it has not, they complain in its words. */
bool ok(XStatus status);
bool made(const void *result);

#endif
