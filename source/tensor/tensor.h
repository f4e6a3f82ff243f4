/* Tensors. Functions here note the cause of a failure, publish
 * nothing, and return tensors that belong to no scope. */
#ifndef XMEM_TENSOR_TENSOR_H
#define XMEM_TENSOR_TENSOR_H

#include "pool/defaults.h"
#include "tensor/handle.h"
#include "tensor/layout.h"

/* Each says that the tensor has been released. The first only notes it. */
XStatus fail_released(const XTensor *tensor) __attribute__((cold));
void publish_released(const char *call, const XTensor *tensor) __attribute__((cold));

/* A public function begins with LIVE for each tensor that it takes, and ends with MISSING if one is not. A
 * released one is then the failure that stands. */
static inline bool tensor_is_live(const char *call, const XTensor *tensor) {
    if (!tensor || !tensor->released)
        return tensor != NULL;
    publish_released(call, tensor);
    return false;
}
#define LIVE(tensor) tensor_is_live(__func__, tensor)

/* For an operand that may be XM_NONE, which is NULL within the library. */
#define LIVE_OR_NONE(tensor) ((tensor) == XM_NONE || LIVE(tensor))

static inline const XTensor *unless_none(const XTensor *tensor) {
    return tensor == XM_NONE ? NULL : tensor;
}

static inline const int64_t *tensor_dims(const XTensor *tensor) {
    return tensor->axes;
}

/* A sparse tensor has strides too, a permutation of row-major ones: the entry with a key lies at index
 * key / stride[axis] % dim[axis] of each axis. */
static inline const int64_t *tensor_strides(const XTensor *tensor) {
    return tensor->axes + tensor->rank;
}

static inline int64_t tensor_count(const XTensor *tensor) {
    return dims_count(tensor->rank, tensor_dims(tensor));
}

static inline bool tensor_is_row_major(const XTensor *tensor) {
    return tensor->row_major;
}

/* The bytes of its elements as a dense tensor, and where the first lies in its root storage. */
static inline size_t tensor_bytes(const XTensor *tensor) {
    return (size_t)tensor_count(tensor) * tensor->element_bytes;
}

static inline size_t tensor_start(const XTensor *tensor) {
    return storage_offset(tensor->storage) + (size_t)tensor->offset * tensor->element_bytes;
}

/* Where the data lies, which for the caller's own memory is a foreign pool. */
static inline XMem *tensor_place(const XTensor *tensor) {
    return storage_root(tensor->storage)->pool;
}

static inline const Device *tensor_device(const XTensor *tensor) {
    return pool_device(tensor_place(tensor));
}

static inline bool tensor_is_borrowed(const XTensor *tensor) {
    return pool_is_foreign(tensor_place(tensor));
}

/* The pool that the user knows it by, which takes its clones. */
static inline XMem *tensor_pool(const XTensor *tensor) {
    return tensor_is_borrowed(tensor) ? pool_default(tensor_device(tensor)) : tensor_place(tensor);
}

/* Where an operation with this first argument takes its results and its workspace. */
static inline XMem *result_pool(const XTensor *first) {
    XMem *named = pool_for_results(tensor_device(first));
    return named ? named : tensor_pool(first);
}

static inline bool tensor_is_sparse(const XTensor *tensor) {
    return tensor->storage->entries != STORAGE_DENSE;
}

/* A sparse tensor's data is `entries` sorted, unique keys and, this many bytes on, their values. */
static inline size_t sparse_values_offset(int64_t entries) {
    return round_up((size_t)entries * sizeof(int64_t), 16);
}

/* The size of a storage with so many entries, or with STORAGE_DENSE so many elements. */
static inline size_t stored_size(int64_t elements, int64_t entries, size_t element_bytes) {
    return entries == STORAGE_DENSE ? (size_t)elements * element_bytes
                                    : sparse_values_offset(entries) + (size_t)entries * element_bytes;
}

void tensor_layout(const XTensor *tensor, Layout *layout);

/* A row-major tensor with any values; the sparse one has room for `entries` keys and values. */
XTensor *tensor_new(XMem *pool, XDType dtype, int rank, const int64_t *dims);
XTensor *tensor_new_sparse(XMem *pool, XDType dtype, int rank, const int64_t *dims, int64_t entries);
XTensor *tensor_zeros(XMem *pool, XDType dtype, int rank, const int64_t *dims);

/* As tensor_new, with the dtype, shape and strides of a dense, row-major tensor, which need no checks. */
XTensor *tensor_new_like(XMem *pool, const XTensor *model);

/* A vector whose storage has no data yet, for a mover's commit to give it some. */
XTensor *tensor_new_unplaced(XMem *pool, XDType dtype, int64_t length, int64_t entries);

/* As xm_wrap, for a layout that has been checked. */
XTensor *tensor_borrow(const Device *device, XDType dtype, const Layout *layout, void *memory, Loan loan);

/* For a passing use: in the pool if that has room or spills, else in its device's default one. */
XTensor *tensor_scratch(XMem *pool, XDType dtype, int rank, const int64_t *dims);
XTensor *tensor_scratch_zeros(XMem *pool, XDType dtype, int rank, const int64_t *dims);

/* Writes zeros over a dense, row-major tensor. */
XStatus tensor_clear(XTensor *tensor);

/* Another handle on the source's storage. */
XTensor *tensor_view(const XTensor *source, const Layout *layout);

/* The same view of the tensor's mirror; or NULL and no failure, if it has none. */
XStatus tensor_view_mirror(const XTensor *tensor, XTensor **view);

/* A flat view of all the data that the tensor shares with its views. */
XTensor *tensor_whole(const XTensor *tensor);

/* The tensor, or NULL and the tensor released if filling it failed. */
static inline XTensor *tensor_if_ok(XTensor *tensor, XStatus filled) {
    if (filled == XM_OK)
        return tensor;
    xm_release(tensor);
    return NULL;
}

/* As xm_clone, xm_contiguous and xm_to_dense. */
XTensor *tensor_clone(const XTensor *tensor);
XTensor *tensor_contiguous(const XTensor *tensor);
XTensor *tensor_to_dense(const XTensor *tensor);

/* A lazy clone of the tensor's data, or of its mirror if asked for and there is one. The caller answers for
 * locks: a write through one would show in both. */
XTensor *tensor_twin(const XTensor *tensor, bool from_mirror);

/* A lazy clone of its data; or NULL and no failure, while that is locked or within a span of writes. */
XStatus tensor_try_twin(const XTensor *tensor, XTensor **twin);

/* Whether a tensor and another of its shape are dense, and their elements lie in one order without gaps. */
bool tensors_are_flat(const XTensor *first, const XTensor *other);

/* Whether two indices may lead to one element: in a broadcast view, or by a caller's strides that interleave.
 */
bool tensor_repeats(const XTensor *tensor);

/* XM_ERR_ARGUMENT for a view that repeats elements. */
XStatus tensor_check_writable(const XTensor *tensor);

/* XM_ERR_UNSUPPORTED unless one address tells where all elements lie. */
XStatus tensor_check_addressable(const XTensor *tensor);

/* Whether two dense tensors have an element in common. The answer is exact. */
bool tensors_overlap(const XTensor *a, const XTensor *b);

/* The same for two that are not empty, if b's first element lay so many elements after a's. */
bool tensors_meet(const XTensor *a, const XTensor *b, int64_t between_firsts);

/* The same for two layouts within one storage. */
bool layouts_meet(const Layout *a, const Layout *b);

/* Ends a public function that makes a tensor: gives it to the thread's scope, or publishes why it is NULL. */
XTensor *tensor_deliver(const char *call, XTensor *tensor);
#define DELIVER(tensor) tensor_deliver(__func__, tensor)

/* For messages: "f32[2, 3] on gpu 0", "sparse f64[9] on cpu". */
typedef struct {
    char text[184];
} TensorText;
TensorText tensor_text(const XTensor *tensor);

#endif
