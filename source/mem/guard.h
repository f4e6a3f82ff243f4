/* The bytes of a debug arena. Each function waits for the device, so none is called under an arena's lock. */
#ifndef XMEM_MEM_GUARD_H
#define XMEM_MEM_GUARD_H

#include "device/stream.h"

enum { GUARD_BYTE = 0xa5, POISON_BYTE = 0xff };

/* Fills memory once the work that `earlier` covers has ended. */
XStatus guard_fill(const Device *device, char *memory, unsigned char value, size_t bytes, Stamp earlier);

/* Counts the guard bytes that are whole before the first that is not. The work on them must have ended. */
XStatus guard_count_whole(const Device *device, const char *guard, size_t bytes, size_t *whole);

#endif
