/* Deferred errors: those that only a kernel can see, such as an index out of range. Nobody waits for the
 * kernel, so it leaves the error in its GPU's record, in pinned memory, and the user's next wait collects it.
 * The library's own waits never look there. */
#ifndef XMEM_DEVICE_DEFERRED_ERROR_H
#define XMEM_DEVICE_DEFERRED_ERROR_H

#include "device/backend.h"

/* The words for "the `item` 3 is 12, outside the 10 `range`". It is static, and kernels only pass it on. */
typedef struct {
    const char *call;
    const char *item;
    const char *range;
} Rule;

typedef struct {
    const Rule *rule;
    int64_t place;
    uint64_t value;
    int64_t bound;
    bool is_signed; /* the value */
} DeferredError;

/* It keeps the first error until that is collected. Whoever swaps EMPTY for CLAIMED writes the error, and
 * then FILLED. The state is no _Atomic, since CUDA kernels share the type. */
enum { RECORD_EMPTY, RECORD_CLAIMED, RECORD_FILLED };
typedef struct {
    unsigned state;
    DeferredError error;
} ErrorRecord;

/* A GPU's record, for its kernels; NULL where they can reach no pinned memory. */
ErrorRecord *deferred_error_record(const Device *gpu);

/* Leaves an error in a record, as a kernel does. */
void deferred_error_post(ErrorRecord *record, const DeferredError *error);

/* Leaves one that a GPU's kernel had to put elsewhere, to be collected like any other. */
void deferred_error_forward(const Device *gpu, const DeferredError *error);

/* Notes an error as the cause of XM_ERR_ARGUMENT, for a call that finds it at once. */
XStatus deferred_error_fail(const DeferredError *error);

/* For a public call that has waited: fails with one error left on the device, and forgets it. The host
 * stands for all GPUs. */
XStatus deferred_error_collect(const Device *device);

#endif
