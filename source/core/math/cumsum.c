/* Running sums. Rows that are too few to keep a device busy are cut into stretches, each of which starts from
 * the running sum of those before it. The cuts follow from the shape and the kind of device alone. */
#include "core/check.h"
#include "core/dense.h"
#include "core/grad/rule.h"
#include "core/reduce/axes.h"
#include "core/reduce/scan.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "xmem/reduce.h"

typedef struct {
    XMem *pool;
    int axis;
    bool reverses;
} Scan;

/* The real numbers before the axis, along it, and after it. */
static XShape around_axis(const XTensor *tensor, int axis) {
    const int64_t *dims = tensor_dims(tensor);
    return XM_SHAPE(dims_count(axis, dims), dims[axis],
                    dims_count(tensor->rank - axis - 1, dims + axis + 1) * parts_of(tensor));
}

/* False if the tensor has no such view. */
static bool as_rows(const XTensor *tensor, int axis, Layout *layout) {
    XShape shape = around_axis(tensor, axis);
    tensor_layout(tensor, layout);
    if (tensor->row_major)
        layout_row_major(layout, shape.rank, shape.dim);
    else if (parts_of(tensor) > 1 || !layout_reshape(layout, shape.rank, shape.dim))
        return false;
    layout_move_last(layout, 1);
    if (layout->dim[1] == 1)
        layout_swap_axes(layout, 0, 1);
    return true;
}

static int64_t stretch_for(const XTensor *x, XShape shape) {
    enum { ALONG = 4096, ACROSS = 128, WARP_THREADS = 32 };
    bool is_along = shape.dim[2] < FEWEST_ROWS_ABREAST;
    int64_t enough_threads = device_is_host(tensor_device(x)) ? 1 << 11 : 1 << 16;
    int64_t enough_rows = is_along ? enough_threads / WARP_THREADS : enough_threads;
    int64_t stretch = is_along ? ALONG : ACROSS;
    return shape.dim[0] * shape.dim[2] >= enough_rows || shape.dim[1] <= 2 * stretch ? shape.dim[1] : stretch;
}

static void begin_scan(Call *call, KernelId id, Scan scan, int64_t stretch) {
    call_begin(call, id);
    call->kernel.seed = (uint64_t)stretch;
    call->kernel.parameter[SCAN_REVERSES] = scan.reverses;
}

static void add_rows(Call *call, const XTensor *tensor, int axis) {
    size_t index = call->kernel.operand_count;
    as_rows(tensor, axis, call_operand(call, tensor, index == RESULT ? XM_WRITE : XM_READ));
    call->kernel.operand[index].dtype = part_dtype(tensor);
}

static XStatus scan_into(XTensor *result, const XTensor *x, Scan scan);

/* The running sums of the stretches' sums, which lie along axis 1. */
static XTensor *find_carries(const XTensor *x, Scan scan, int64_t stretch) {
    XShape shape = around_axis(x, scan.axis);
    shape.dim[1] = divided_up(shape.dim[1], stretch);
    XDType dtype = scalar_is_float(part_dtype(x)) ? XM_F64 : XM_U64;
    XTensor *sums = tensor_scratch(scan.pool, dtype, shape.rank, shape.dim);
    if (!sums)
        return NULL;
    Call call;
    begin_scan(&call, KERNEL_STRETCH_SUMS, scan, stretch);
    add_rows(&call, sums, 1);
    add_rows(&call, x, scan.axis);
    XTensor *carries =
        call_run(&call) == XM_OK ? tensor_scratch(scan.pool, dtype, shape.rank, shape.dim) : NULL;
    if (carries)
        carries = tensor_if_ok(carries, scan_into(carries, sums, (Scan){scan.pool, 1}));
    xm_release(sums);
    return carries;
}

/* For an x that has a view as rows. */
static XStatus scan_into(XTensor *result, const XTensor *x, Scan scan) {
    int64_t stretch = stretch_for(x, around_axis(x, scan.axis));
    XTensor *carries = NULL;
    if (stretch < tensor_dims(x)[scan.axis] && !(carries = find_carries(x, scan, stretch)))
        return noted_cause()->status;
    Call call;
    begin_scan(&call, KERNEL_CUMSUM, scan, stretch);
    add_rows(&call, result, scan.axis);
    add_rows(&call, x, scan.axis);
    if (carries)
        add_rows(&call, carries, 1);
    XStatus status = call_run(&call);
    xm_release(carries);
    return status;
}

static XDType summed_dtype(XDType dtype) {
    XDType scalar = dtype_scalar(dtype);
    if (scalar_is_float(scalar_part(scalar)))
        return dtype;
    return XM_VEC(scalar == XM_BOOL || scalar_is_signed_integer(scalar) ? XM_I64 : XM_U64,
                  dtype_components(dtype));
}

static XTensor *running_sum(const XTensor *x, Scan scan) {
    XTensor *result = tensor_new(scan.pool, summed_dtype(x->dtype), x->rank, tensor_dims(x));
    if (!result || tensor_count(result) == 0)
        return result;
    Layout layout;
    if (as_rows(x, scan.axis, &layout))
        return tensor_if_ok(result, scan_into(result, x, scan));
    XTensor *copy = scratch_copy(scan.pool, x);
    XStatus status = copy ? scan_into(result, copy, scan) : noted_cause()->status;
    xm_release(copy);
    return tensor_if_ok(result, status);
}

/* Its whole number is the axis. */
static XStatus cumsum_backward(Node *node) {
    return gradient_give(
        node, 0, running_sum(node->gradient, (Scan){node->pool, (int)node->whole[0], .reverses = true}));
}

static XTensor *cumsum(const XTensor *x, int *axis) {
    TRY_OR_NULL(dtype_check_computable(x->dtype));
    TRY_OR_NULL(axis_resolve(x->rank, axis));
    return running_sum(x, (Scan){result_pool(x), *axis});
}

XTensor *xm_cumsum(const XTensor *x, int axis) {
    MAKE_DENSE(x);
    if (!LIVE(x))
        return MISSING_RESULT();
    XTensor *result = cumsum(x, &axis);
    return DELIVER(RECORD(result, cumsum_backward, {x}, .whole = {axis}));
}
