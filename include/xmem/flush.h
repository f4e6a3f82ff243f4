/* Moving lists of tensors between pools and devices. */
#ifndef XMEM_FLUSH_H
#define XMEM_FLUSH_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Moves the tensors' data into `to`. Data already there stays where it is; the rest lands in one contiguous
 * block, in list order, each member aligned to the pool's step. Sources may be dense or sparse and lie in any
 * pools. Flushing a view moves all of its source's data, once, and every view of it follows; a clone that is
 * not listed stays behind, and clones that are listed together still share their data. Handles stay valid,
 * and each member is later freed on its own. All move or none does; locked data that would have to move is
 * XM_ERR_IN_USE. If `to` spills, a list for which it cannot make room arrives spilled, if two or more tensors
 * move and none is larger than its limit. Spilled data is taken from where it lies.
 *
 * From or to pinned memory, or within a GPU, it returns once the copy is queued on the current stream. With
 * pageable memory it returns when the host's side is copied. */
XStatus xm_flush(XTensor *const *tensors, size_t count, XMem *to);

/* The same, beside the computation: it runs on the library's own streams, a background thread stages pageable
 * memory, and only the first later use of a tensor waits for it. Where queued work still uses the best place
 * in a GPU's pool, it lands in a region that is kept for prefetches, and holds about two. A pool with a limit
 * has no such region, so there call it before the work that it should overlap. */
XStatus xm_prefetch(XTensor *const *tensors, size_t count, XMem *to);

/* Copies the elements of src[i] into dst[i] for every i as one packed transfer, ordered as xm_flush is. Each
 * pair has one dtype, and src[i] broadcasts to the shape of dst[i]. Only the distinct elements in view
 * travel: a strided side is gathered or spread on its own device, through a temporary in its pool, or in the
 * device's default one if that is full and does not spill. Destinations that overlap themselves, each other
 * or a source are XM_ERR_ARGUMENT; the test is exact, and finds a source that was wrapped separately. A
 * sparse destination needs a sparse source of its own shape. Where two destinations were wrapped separately
 * over the same memory, that may go unseen, and then either is written last. */
XStatus xm_copy_many(XTensor *const *dst, XTensor *const *src, size_t count);

/* Keeps a copy of each tensor's data in the host pool `host`, counted there, until the tensor is next
 * written. Data that lies in `host` already stays as that copy when it is flushed away. xm_read uses the
 * copy, and a flush to `host` takes it over where it lies, so read-only weights only ever travel up. Data
 * locked for writing is XM_ERR_IN_USE, and the caller's own memory XM_ERR_UNSUPPORTED. Data has one mirror at
 * most: one in another pool is replaced. */
XStatus xm_mirror(XTensor *const *tensors, size_t count, XMem *host);

/* Drops the tensors' mirrors. A tensor without one is passed over. */
XStatus xm_unmirror(XTensor *const *tensors, size_t count);

/* The host address of a dense, row-major tensor's elements in its mirror, once they have arrived. It is for
 * reading, and good until the mirror is dropped: by a write, xm_unmirror, xm_pack, xm_mirror to another pool,
 * or the release of the data. XM_ERR_ARGUMENT if the tensor has no mirror. */
const void *xm_mirror_address(const XTensor *tensor);

/* Packs dense tensors of one dtype and one pool into one block of that pool, laid out as by xm_flush, and
 * returns the block as a flat tensor, for a fused update or one all-reduce. The members and all their views
 * become views of it, and the padding between them is zero. As in a flush, a view stands for all of its
 * source, so a member of an earlier pack brings all of that along. They move together, and their memory goes
 * with the last of them. The call needs room for a second copy. Mirrors are dropped. Locked data is
 * XM_ERR_IN_USE. Where the step is no whole number of elements, each member begins at a multiple of both. */
XTensor *xm_pack(XTensor *const *tensors, size_t count);

typedef enum { XM_HOST_TO_GPU, XM_GPU_TO_HOST, XM_GPU_TO_GPU, XM_HOST_TO_HOST } XDirection;

/* The process's traffic so far in one direction, by any call that moves data: the bytes of data, padding not
 * counted, and the transfers that carried them, each of which is one DMA, one kernel or one pass of the
 * host's threads. For an unknown direction they fail and return 0. */
uint64_t xm_bytes_moved(XDirection direction);
uint64_t xm_transfer_count(XDirection direction);

#ifdef __cplusplus
}
#endif

#endif
