/* The memory that the process has now. */
#ifndef XMEM_BASE_RESIDENT_H
#define XMEM_BASE_RESIDENT_H

#include <stddef.h>

typedef struct {
    size_t own_bytes, mapped_bytes; /* the second are of files, or shared */
} Resident;

/* Zeros if the system does not tell. */
Resident resident_read(void);

#endif
