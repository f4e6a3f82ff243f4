/* Tensors of constants, ranges and one-hot rows, under the rules of ops.h and elementwise.h. */
#ifndef XMEM_FILL_H
#define XMEM_FILL_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Sets every lane of a view of any dtype to `value`, or makes a new tensor of it. */
XStatus xm_fill(XTensor *tensor, double value);
XTensor *xm_full(XMem *pool, XDType dtype, XShape shape, double value);

/* A scalar of the dtype of `like`, where its results go: xm_greater(x, xm_scalar_like(x, 0.5)). */
XTensor *xm_scalar_like(const XTensor *like, double value);

/* The vector start, start + step, and so on before `stop`, as NumPy's arange, for a dtype without lanes. Each
 * value is computed in f64 and then cast, the same on every device. XM_ERR_ARGUMENT unless all three are
 * finite and the step is not 0, or if an integer dtype lacks one of the values. Integers stay within 2^53 of
 * 0. */
XTensor *xm_range(XMem *pool, XDType dtype, double start, double stop, double step);

/* For integer labels of shape [...], the tensor [..., classes] of a dtype without lanes that has 1 at
 * each label and 0 elsewhere. A label outside [0, classes) is XM_ERR_ARGUMENT. A GPU is not waited for: there
 * its row is all 0, and the error is deferred, as device.h describes. */
XTensor *xm_one_hot(const XTensor *labels, int64_t classes, XDType dtype);

#ifdef __cplusplus
}
#endif

#endif
