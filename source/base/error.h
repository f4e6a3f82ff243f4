/* A failure takes two steps. The code that meets it notes the cause with fail(), and the public function
 * publishes it under its own name with REPORT(). What the library recovers from is never published. */
#ifndef XMEM_BASE_ERROR_H
#define XMEM_BASE_ERROR_H

#include <stdint.h>

#include "xmem/error.h"

typedef struct {
    XStatus status;
    char text[500];
} Cause;

void note_cause(XStatus status, const char *format, ...) __attribute__((cold, format(printf, 2, 3)));

/* Notes the cause and gives the status. It is a macro so that analysers see which status that is. */
#define fail(status, ...) (note_cause(status, __VA_ARGS__), (XStatus)(status))

/* For a malloc that failed. */
#define fail_records() fail(XM_ERR_NO_MEMORY, "the host has no memory left for the library's records")

/* The calling thread's latest noted cause, and the way to take one over from another thread. */
const Cause *noted_cause(void);
XStatus adopt_cause(const Cause *cause);

void publish_cause(const char *call) __attribute__((cold));
XStatus publish_missing(const char *call) __attribute__((cold));

/* For the user's code that has failed. The cause is the latest that it has published, if the thread's count
 * of those has risen above `before`, and otherwise the one given. */
uint64_t published_count(void);
XStatus fail_in_users_code(uint64_t before, XStatus status, const char *problem) __attribute__((cold));

static inline XStatus report_status(const char *call, XStatus status) {
    if (status != XM_OK)
        publish_cause(call);
    return status;
}

static inline void *report_result(const char *call, void *result) {
    if (!result)
        publish_cause(call);
    return result;
}

/* For public functions alone: each passes its argument on, and publishes the noted cause if it failed. */
#define REPORT(status) report_status(__func__, status)
#define REPORT_RESULT(result) report_result(__func__, result)

/* For a NULL handle, such as a pool or a tensor: the thread's earlier failure stands, if there was one. */
#define MISSING() publish_missing(__func__)
#define MISSING_RESULT() (publish_missing(__func__), NULL)

#define TRY(call)               \
    do {                        \
        XStatus tried = (call); \
        if (tried != XM_OK)     \
            return tried;       \
    } while (0)

/* For a function that returns a pointer. */
#define TRY_OR_NULL(call)    \
    do {                     \
        if ((call) != XM_OK) \
            return NULL;     \
    } while (0)

#endif
