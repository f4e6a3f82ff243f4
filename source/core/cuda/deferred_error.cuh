/* A kernel's side of device/deferred_error.h. */
#ifndef XMEM_CORE_CUDA_DEFERRED_ERROR_CUH
#define XMEM_CORE_CUDA_DEFERRED_ERROR_CUH

#include "core/index.h"

/* The record is across the bus, so a plain look spares most of the atomics when many threads come at once. */
static inline __device__ void defer_error(ErrorRecord *record, DeferredError error) {
    constexpr unsigned EMPTY = RECORD_EMPTY, CLAIMED = RECORD_CLAIMED, FILLED = RECORD_FILLED;
    volatile unsigned *state = &record->state;
    if (*state != EMPTY || atomicCAS(&record->state, EMPTY, CLAIMED) != EMPTY)
        return;
    record->error = error;
    __threadfence_system();
    *state = FILLED;
}

static inline __device__ void defer_error(const KernelCall &call, DeferredError error) {
    defer_error(call.errors, error);
}

#endif
