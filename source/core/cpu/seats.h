/* Seats in OpenBLAS: each stands for a buffer that OpenBLAS has mapped already, and admits one caller. A fork
 * waits until all are empty. */
#ifndef XMEM_CORE_CPU_SEATS_H
#define XMEM_CORE_CPU_SEATS_H

#include <stdbool.h>
#include <stddef.h>

#include "xmem/error.h"

/* Makes sure that there is a seat, or fails with XM_ERR_NO_MEMORY. */
XStatus seats_prepare(void);

/* Waits for a seat, once they are prepared. Whoever has one takes no other. */
void seat_take(void);
void seat_give(void);

/* Whether the system would map so much more. */
bool addresses_are_free(size_t bytes);

#endif
