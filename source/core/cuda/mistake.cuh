/* A kernel's side of device/mistake.h. */
#ifndef XMEM_CORE_CUDA_MISTAKE_CUH
#define XMEM_CORE_CUDA_MISTAKE_CUH

#include "core/index.h"

/* The record is across the bus, so a plain look spares most of the atomics when many threads come at once. */
static inline __device__ void leave_mistake(MistakeRecord *record, Mistake mistake) {
    constexpr unsigned EMPTY = RECORD_EMPTY, CLAIMED = RECORD_CLAIMED, FILLED = RECORD_FILLED;
    volatile unsigned *state = &record->state;
    if (*state != EMPTY || atomicCAS(&record->state, EMPTY, CLAIMED) != EMPTY)
        return;
    record->mistake = mistake;
    __threadfence_system();
    *state = FILLED;
}

static inline __device__ void leave_mistake(const KernelCall &call, Mistake mistake) {
    leave_mistake(call.mistakes, mistake);
}

#endif
