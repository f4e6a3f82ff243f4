/* Tensors: making, reading, writing, locking and releasing them. */
#ifndef XMEM_TENSOR_H
#define XMEM_TENSOR_H

#include <stdio.h>

#include "dtype.h"
#include "pool.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct XTensor XTensor;

/* Stands for an operand that is left out, where a contract allows that. NULL cannot, since it carries a
 * failure on. Anywhere else it is XM_ERR_ARGUMENT. */
XTensor *xm_none(void);
#define XM_NONE xm_none()

#define XM_MAX_RANK 32
typedef struct {
    int rank;
    int64_t dim[XM_MAX_RANK];
} XShape;
#define XM_SHAPE(...) ((XShape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define XM_SCALAR ((XShape){0})

/* New dense, row-major tensors: with any values, with zeros, or with a copy of row-major `values`. A negative
 * dimension, or a size past 2^63 bytes, is XM_ERR_SHAPE. A tensor without elements takes no block. */
XTensor *xm_empty(XMem *pool, XDType dtype, XShape shape);
XTensor *xm_zeros(XMem *pool, XDType dtype, XShape shape);
XTensor *xm_from_host(XMem *pool, XDType dtype, XShape shape, const void *values);

/* A tensor over the caller's own memory on a device, with nothing copied. Strides count elements, and a
 * negative one is XM_ERR_UNSUPPORTED; NULL means row-major. On a GPU the values are taken to be ready on the
 * current stream. Strides under which two indices may meet make it read-only. The caller may write the memory
 * at any time. It never moves unasked and counts in no pool; xm_pool_of gives the device's default pool,
 * where clones, which are copied at once, and results lie. When the last view is released or the data is
 * flushed into any pool, the call waits for pending work, and then calls deleter(payload) unless that is
 * NULL. A failed call does not. A flush copies from the first element to the last. `data` must be aligned to
 * the size of one lane, or it is XM_ERR_ARGUMENT. */
XTensor *xm_wrap(int dev_id, XDType dtype, XShape shape, const int64_t *strides, void *data,
                 void (*deleter)(void *payload), void *payload);

/* An independent value in the same pool. It takes no memory until the first write to either tensor, except
 * that locked data, and a view that repeats elements, are copied at once. So may be a view beside one that
 * another thread is writing. The copy of a slice takes the stretch from its first element to its last. */
XTensor *xm_clone(const XTensor *tensor);

/* Lets the handle go, and takes it out of its scope; the data goes with its last view. NULL is ignored.
 * A second release does nothing, and is XM_ERR_ARGUMENT in xm_last_status. */
void xm_release(XTensor *tensor);

/* A spilled tensor still reports its own pool and device. For NULL or a released tensor: XM_NO_DEVICE, NULL,
 * 0 and rank -1. Of those only the NULL pool carries an earlier failure on; the others give a new cause. */
int xm_dev_id(const XTensor *tensor);
XMem *xm_pool_of(const XTensor *tensor);
XDType xm_dtype(const XTensor *tensor);
XShape xm_shape(const XTensor *tensor);

/* The product of the dimensions; 0 for NULL. */
int64_t xm_element_count(const XTensor *tensor);

/* All elements in row-major order, whatever the device and layout. `bytes` must be their exact size, or the
 * call is XM_ERR_SHAPE. Writing a sparse tensor stores the elements that are not zero. A view that repeats
 * elements cannot be written: XM_ERR_ARGUMENT. */
XStatus xm_read(const XTensor *tensor, void *values, size_t bytes);
XStatus xm_write(XTensor *tensor, const void *values, size_t bytes);

/* Writes the dtype, shape, device and values as text; of a large tensor, only the ends of each long axis.
 * A sparse tensor shows its stored entries. XM_ERR_FILE if `file` takes no output. */
XStatus xm_print(const XTensor *tensor, FILE *file);

typedef uint32_t XAccess;
enum { XM_READ = 1, XM_WRITE = 2, XM_READ_WRITE = 3 };

/* The address of a dense, row-major tensor on its own device, for the caller's own code; other layouts are
 * XM_ERR_UNSUPPORTED. Locks nest, and until the last unlock the data stays put under all its views: it is
 * neither compacted, spilled nor flushed. Locking brings spilled data back, and for writing unshares a clone,
 * which is XM_ERR_IN_USE while both are locked; cloning locked data copies it at once. On the host a lock
 * waits for pending work; on a GPU, lock and unlock are ordered on the current stream. */
void *xm_lock(XTensor *tensor, XAccess access);

/* The same for any dense view. It also writes the stride of each axis, in elements, to `strides`. A view that
 * repeats elements can be locked only for reading. */
void *xm_lock_strided(XTensor *tensor, XAccess access, int64_t *strides);

/* Undoes one lock of this handle; XM_ERR_ARGUMENT if there is none. A handle released while locked serves
 * this call alone, and its memory stays until the last unlock. */
XStatus xm_unlock(XTensor *tensor);

#ifdef __cplusplus
}

/* For the macros alone. */
template <typename... Dims> constexpr XShape xm_shape_from(Dims... dims) {
    return XShape{static_cast<int>(sizeof...(dims)), {static_cast<int64_t>(dims)...}};
}
#undef XM_SHAPE
#undef XM_SCALAR
#define XM_SHAPE(...) xm_shape_from(__VA_ARGS__)
#define XM_SCALAR xm_shape_from()
#endif

#endif
