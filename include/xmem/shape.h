/* Changing shapes: taking tensors apart, putting them together, and picking from them. The rules of view.h
 * hold for the calls that give views, and those of ops.h for the others. */
#ifndef XMEM_SHAPE_H
#define XMEM_SHAPE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A view of one index of an axis, without that axis. A negative index counts from the end, and one out of
 * range is XM_ERR_ARGUMENT. Dense only. */
XTensor *xm_select(XTensor *tensor, int axis, int64_t index);

/* A view without an axis of length 1; any other length is XM_ERR_SHAPE. */
XTensor *xm_squeeze(XTensor *tensor, int axis);

/* A view with one more axis, of length 1. `axis` is its place in the view, so -1 appends it. */
XTensor *xm_unsqueeze(XTensor *tensor, int axis);

/* Cuts a dense tensor along an axis into `count` views, at least one, and writes them to `parts`. They have
 * the given lengths, which may be 0, or equal ones if `lengths` is NULL. XM_ERR_SHAPE unless they cover the
 * axis exactly. After a failure all parts are NULL. */
XStatus xm_split(XTensor *tensor, int axis, const int64_t *lengths, size_t count, XTensor **parts);

/* Copies `values`, in which the first axis runs fastest, as Fortran and LAPACK have it. Nothing is
 * rearranged: the result is a view of this shape with column-major strides. Otherwise as xm_from_host. */
XTensor *xm_from_column_major(XMem *pool, XDType dtype, XShape shape, const void *values);

/* Joins tensors of any one dtype, at least one, along an axis that they have. XM_ERR_SHAPE unless their
 * other axes are equal. The result lies in the first one's pool. On a GPU, many small parts share launches,
 * which may take workspace of the result's size. */
XTensor *xm_concatenate(XTensor *const *tensors, size_t count, int axis);

/* The same for tensors of one shape, along a new axis. `axis` is its place in the result. */
XTensor *xm_stack(XTensor *const *tensors, size_t count, int axis);

/* x[..., indices, ...] along one axis of a tensor of any dtype, as NumPy's take: in the result, the
 * axes of `indices` stand in the place of that axis. `indices` is a tensor of integers of any width and
 * rank, in which negative ones count from the end.
 *
 * An index out of range is XM_ERR_ARGUMENT, and touches no memory. On the host the call fails. A GPU is not
 * waited for: the result may hold any values, and the error is deferred, as device.h describes.
 *
 * In a pool that spills, x need not fit beside the result: a large one stays where it is. If the device can
 * read that memory, as a GPU can pinned memory, only the picked elements move. Otherwise all of x passes
 * through the pool in parts. */
XTensor *xm_gather(const XTensor *x, int axis, const XTensor *indices);

/* As NumPy's take_along_axis, where each row along the axis has indices of its own, such as those of
 * xm_argsort. `indices` has x's rank, and their other axes broadcast. The indices that the result uses are
 * taken and checked as by xm_gather. The gradient adds up repeats as xm_scatter_add does. */
XTensor *xm_take_along_axis(const XTensor *x, int axis, const XTensor *indices);

#ifdef __cplusplus
}
#endif

#endif
