/* Copying within the host's memory. */
#ifndef XMEM_TRANSFER_HOST_COPY_H
#define XMEM_TRANSFER_HOST_COPY_H

#include "transfer/cursor.h"

/* Copies the chunk's parts on the calling thread. Streaming writes past the caches, which spares reading the
 * destination first; it pays for data too large to stay in them. */
void copy_chunk(const Chunk *chunk, bool streaming);

#endif
