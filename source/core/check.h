/* The checks that operations share. Each names the tensors at fault. */
#ifndef XMEM_CORE_CHECK_H
#define XMEM_CORE_CHECK_H

#include "tensor/tensor.h"

/* Notes "problem: a and b", and gives the status. */
#define fail_pair(status, problem, a, b) \
    fail(status, "%s: %s and %s", problem, tensor_text(a).text, tensor_text(b).text)

/* A call begins with this for each further result, so that a failure leaves NULL there. */
static inline void clear_output(XTensor **output) {
    if (output)
        *output = NULL;
}

XStatus check_same_device(const XTensor *a, const XTensor *b);

/* One device and one dtype. */
XStatus check_alike(const XTensor *a, const XTensor *b);

/* The same, but beside narrower floats b may be f32. */
XStatus check_alike_or_f32(const XTensor *a, const XTensor *b);

XStatus check_dense(const XTensor *tensor);

/* Real floats, or vectors of them. */
XStatus check_floats(const XTensor *tensor);

/* Scalar integers. The message calls them `what`, such as "labels". */
XStatus check_integers(const XTensor *tensor, const char *what);

/* Turns a negative index along an axis into the one that it names; XM_ERR_ARGUMENT if it is out of range. */
XStatus index_resolve(const XTensor *tensor, int axis, int64_t *index);

/* Whether the tensor's dimensions are these, or broadcast to them. */
bool has_dims(const XTensor *tensor, int rank, const int64_t *dims);
bool broadcasts_to(const XTensor *tensor, int rank, const int64_t *dims);

/* The shape to which two lists of dimensions broadcast; false if there is none. */
bool broadcast_dims(int rank_a, const int64_t *a, int rank_b, const int64_t *b, XShape *shape);

/* Whether writing one dense tensor may change another. */
bool may_overlap(const XTensor *a, const XTensor *b);

#endif
