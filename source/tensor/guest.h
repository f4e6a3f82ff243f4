/* Guests: a framework's storages in a pool that spills. The framework places the pool's blocks, so its memory
 * joins without a copy, and it keeps an address for each, so it is told when one moves. Its operators
 * acquire and release guests as any operation does tensors. */
#ifndef XMEM_TENSOR_GUEST_H
#define XMEM_TENSOR_GUEST_H

#include "tensor/acquire.h"

/* A vector of bytes, whose values are those that the placement's block has. */
XTensor *guest_admit(XMem *pool, size_t bytes, Watcher *watcher);

/* One that is away from the start, with the values of a row-major tensor, or of another pool's guest. It
 * shares their data if that lies in one of the tiers below, or in a file that they could read again. Else it
 * gets a copy in `spill_to`. */
XTensor *guest_adopt(XMem *pool, const XTensor *source, Watcher *watcher);

/* As xm_release. The watcher hears no more of it. */
void guest_end(XTensor *guest);

/* As uses_acquire for guests of one pool, after `work` bytes have been touched outside it. Tells the watchers
 * of those that have come back. */
XStatus guests_acquire(Use *uses, size_t count, XStream *stream, size_t work);

/* Evicts down to another limit, or as near to it as it can, and returns the limit from now on. */
size_t guests_set_limit(XMem *pool, size_t limit);

/* Copies it from where it lies to memory of the pool's device, and waits for that. It needs room in no tier.
 */
XStatus guest_read(const XTensor *guest, void *into);

/* Evicts it to the last tier, and keeps it from coming back until the second call. Meanwhile nothing shares
 * its data, and work on the current stream may read and write it there, a disk's through its view.
 * XM_ERR_IN_USE while it is acquired. */
XStatus guest_send_home(const XTensor *guest);
void guest_recall(const XTensor *guest);

#endif
