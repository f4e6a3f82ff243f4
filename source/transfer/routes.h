/* The routes that a transfer can take. Each adds the DMAs, kernels or passes that it took to `transfers`. */
#ifndef XMEM_TRANSFER_ROUTES_H
#define XMEM_TRANSFER_ROUTES_H

#include "transfer/transfer.h"

/* One DMA a piece. It works with any memory and needs none of its own. */
XStatus copy_each(const Transfer *transfer, XStream *stream, size_t *transfers);

/* Waits in one of two ways, since no stamp may cover them. If both fail, the device is lost. */
XStatus await_copies(XStream *stream);

/* The last resort for pageable memory: the driver stages it, a piece at a time, and is waited for. */
XStatus copy_unstaged(const Transfer *transfer, XStream *stream, size_t *transfers);

/* Pinned memory or a GPU on both sides: a DMA for each large piece, and one kernel for the others. */
XStatus copy_directly(Transfer *transfer, XStream *stream, size_t *transfers);

/* Tells it of such a transfer beside the computation, which other streams should not have to wait for. */
void note_backlog(const Transfer *transfer, Stamp done);

/* Pageable memory and a GPU, through the staging slots. A small transfer is the calling thread's alone. */
bool staging_is_small(const Transfer *transfer);
bool staging_prepare(const Transfer *transfer); /* comes first; false if no slot can be had */
XStatus copy_staged(const Transfer *transfer, XStream *stream, size_t *transfers);

/* The host on both sides. */
void copy_on_host(const Transfer *transfer, size_t *transfers);

/* From a feed, where the staging slots are not needed or not to be had. */
XStatus feed_host(const Transfer *transfer);
XStatus feed_unstaged(const Transfer *transfer, XStream *stream, size_t *transfers);

/* A disk and anything else. The first is done on return. The second runs in the background, behind `after`.
 */
XStatus copy_with_disk(const Transfer *transfer);
XStatus start_with_disk(const Transfer *transfer, const Fence *after, Stamp *done);

void traffic_add(const Transfer *transfer, size_t transfers);

#endif
