#include "core/check.h"

#include <inttypes.h>

#include "tensor/element.h"
#include "tensor/scalar.h"

XStatus check_same_device(const XTensor *a, const XTensor *b) {
    if (tensor_device(a) != tensor_device(b))
        return fail_pair(XM_ERR_ARGUMENT, "the devices differ", a, b);
    return XM_OK;
}

XStatus check_alike(const XTensor *a, const XTensor *b) {
    TRY(check_same_device(a, b));
    if (a->dtype != b->dtype)
        return fail_pair(XM_ERR_ARGUMENT, "the dtypes differ", a, b);
    return XM_OK;
}

XStatus check_alike_or_f32(const XTensor *a, const XTensor *b) {
    XDType scalar = dtype_scalar(a->dtype);
    bool is_mixed =
        scalar_is_float(scalar) && b->dtype == XM_VEC(scalar_wide(scalar), dtype_components(a->dtype));
    return is_mixed ? check_same_device(a, b) : check_alike(a, b);
}

XStatus check_dense(const XTensor *tensor) {
    if (tensor_is_sparse(tensor))
        return fail(XM_ERR_UNSUPPORTED, "it takes a dense tensor, not %s: use xm_to_dense first",
                    tensor_text(tensor).text);
    return XM_OK;
}

XStatus check_floats(const XTensor *tensor) {
    if (!scalar_is_float(dtype_scalar(tensor->dtype)))
        return fail(XM_ERR_UNSUPPORTED, "it takes real floats, not %s", tensor_text(tensor).text);
    return XM_OK;
}

XStatus check_integers(const XTensor *tensor, const char *what) {
    if (!scalar_is_integer(tensor->dtype))
        return fail(XM_ERR_UNSUPPORTED, "it takes integer %s without lanes, not %s", what,
                    tensor_text(tensor).text);
    return XM_OK;
}

XStatus index_resolve(const XTensor *tensor, int axis, int64_t *index) {
    int64_t length = tensor_dims(tensor)[axis];
    if (*index < -length || *index >= length)
        return fail(XM_ERR_ARGUMENT, "there is no index %" PRId64 " in axis %d of %s", *index, axis,
                    tensor_text(tensor).text);
    if (*index < 0)
        *index += length;
    return XM_OK;
}

bool has_dims(const XTensor *tensor, int rank, const int64_t *dims) {
    if (tensor->rank != rank)
        return false;
    for (int axis = 0; axis < rank; axis++)
        if (tensor_dims(tensor)[axis] != dims[axis])
            return false;
    return true;
}

bool broadcasts_to(const XTensor *tensor, int rank, const int64_t *dims) {
    Layout layout;
    tensor_layout(tensor, &layout);
    return layout_broadcast(&layout, rank, dims);
}

bool broadcast_dims(int rank_a, const int64_t *a, int rank_b, const int64_t *b, XShape *shape) {
    shape->rank = rank_a > rank_b ? rank_a : rank_b;
    for (int back = 1; back <= shape->rank; back++) {
        int64_t dim_a = back <= rank_a ? a[rank_a - back] : 1;
        int64_t dim_b = back <= rank_b ? b[rank_b - back] : 1;
        if (dim_a != dim_b && dim_a != 1 && dim_b != 1)
            return false;
        shape->dim[shape->rank - back] = dim_a == 1 ? dim_b : dim_a;
    }
    return true;
}

typedef struct {
    uintptr_t begin, end;
} Span;

static Span span_of(const XTensor *tensor) {
    const char *address = storage_state(storage_root(tensor->storage)).address;
    if (!address)
        return (Span){0};
    uintptr_t begin = (uintptr_t)address + tensor_start(tensor);
    int64_t elements = strides_span(tensor->rank, tensor_dims(tensor), tensor_strides(tensor));
    return (Span){begin, begin + (size_t)elements * tensor->element_bytes};
}

/* Wrapped memory can lie under a second storage, and only the addresses tell. */
bool may_overlap(const XTensor *a, const XTensor *b) {
    if (a->storage == b->storage || !(tensor_is_borrowed(a) || tensor_is_borrowed(b)))
        return tensors_overlap(a, b);
    Span first = span_of(a);
    Span second = span_of(b);
    return first.begin < second.end && second.begin < first.end;
}
