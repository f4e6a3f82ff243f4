/* A counting semaphore for OpenBLAS. Each slot stands for a buffer that OpenBLAS has mapped already, and
 * admits one caller. A fork waits until all are free. */
#ifndef XMEM_CORE_CPU_BLAS_SLOTS_H
#define XMEM_CORE_CPU_BLAS_SLOTS_H

#include <stdbool.h>
#include <stddef.h>

#include "xmem/error.h"

/* Makes sure that there is a slot, or fails with XM_ERR_NO_MEMORY. */
XStatus blas_slots_prepare(void);

/* Waits for a slot, once they are prepared. Whoever has one takes no other. */
void blas_slot_acquire(void);
void blas_slot_release(void);

/* Whether the system would map so much more. */
bool addresses_are_free(size_t bytes);

#endif
