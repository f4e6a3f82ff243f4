/* Copying within the host's memory. */
#ifndef XMEM_TRANSFER_HOST_COPY_H
#define XMEM_TRANSFER_HOST_COPY_H

#include "transfer/cursor.h"

/* Where the copied bytes are left. */
typedef enum { IN_OWN_CACHE, IN_SHARED_CACHE, IN_MEMORY } Landing;

void copy_chunk(const Chunk *chunk, Landing landing);

#endif
