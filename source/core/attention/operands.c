#include "core/attention/operands.h"

#include <limits.h>

#include "core/attention/spans.h"
#include "core/call.h"
#include "core/map/map.h"

#ifdef XMEM_CUDA
#include "core/attention/cuda/fused.h"
#include "device/cuda/cuda_backend.h"
#endif

typedef struct {
    const Attention *attention;
    Call call;
    XDType dtype; /* of the rows */
    XTensor *copy[ATTENTION_OPERANDS];
} Job;

static bool is_on_cuda(const Attention *attention) {
#ifdef XMEM_CUDA
    return pool_device(attention->pool)->backend == &cuda_backend;
#else
    (void)attention;
    return false;
#endif
}

static XStatus convert(const XTensor *to, const XTensor *from) {
    return map_into((XTensor *)to, &(Map){FORMULA_COPY, {from}, .dtype = to->dtype});
}

static XAccess access_of(KernelId id, int role) {
    bool is_written = id == KERNEL_ATTENTION_GRADIENT
                          ? (role >= D_Q && role <= D_V) || role == MEANS || role == D_MASK
                          : role == ATTENDED || role == LOG_SUMS;
    return is_written || role == WORKSPACE ? XM_WRITE : XM_READ;
}

static Layout *add(Job *job, int role, const XTensor *tensor) {
    KernelCall *kernel = &job->call.kernel;
    kernel->parameter[ATTENTION_ROLES] += 1U << role;
    return call_operand(&job->call, tensor, access_of(kernel->id, role));
}

/* ---- rows ---- */

static XDType working_dtype(const Attention *attention, KernelId id) {
    const XTensor *q = attention->tensor[Q];
    bool has_16_bits = q->dtype == XM_F16 || q->dtype == XM_BF16;
    bool suits_tensor_cores = is_on_cuda(attention) && tensor_dims(q)[q->rank - 1] % 8 == 0;
    return has_16_bits && (id == KERNEL_ATTENTION_BY_SPANS || suits_tensor_cores) ? q->dtype
                                                                                  : scalar_wide(q->dtype);
}

/* Makes one axis of all but the last three, if their strides allow. */
static bool merge_leading_axes(Layout *layout) {
    const int64_t *last = layout->dim + layout->rank - 3;
    int64_t dims[] = {dims_count(layout->rank - 3, layout->dim), last[0], last[1], last[2]};
    return layout_reshape(layout, 4, dims);
}

static bool stack_heads(const XTensor *tensor, Layout *layout) {
    tensor_layout(tensor, layout);
    if (!merge_leading_axes(layout))
        return false;
    for (int axis = 0; axis < 4; axis++)
        if (layout->dim[axis] == 1)
            layout->stride[axis] = axis == 3 ? 1 : layout->dim[3];
    return true;
}

/* A GPU is many times faster on rows that it can read 16 bytes at a time, which repays a copy. */
static bool suits_kernels(const XTensor *tensor, XDType dtype) {
    Layout layout;
    if (tensor->dtype != dtype || !stack_heads(tensor, &layout))
        return false;
    const int64_t *stride = layout.stride;
    int64_t pack = dtype == scalar_wide(dtype) ? 4 : 8;
    bool is_aligned = (layout.offset | stride[0] | stride[1] | stride[2]) % pack == 0;
    return stride[3] == 1 && stride[1] >= layout.dim[3] && stride[1] <= INT_MAX &&
           (is_aligned || layout.dim[3] % pack != 0);
}

static XStatus add_rows(Job *job, int role, const XTensor *tensor) {
    if (!suits_kernels(tensor, job->dtype)) {
        job->copy[role] = tensor_scratch(job->attention->pool, job->dtype, tensor->rank, tensor_dims(tensor));
        if (!job->copy[role])
            return noted_cause()->status;
        if (access_of(job->call.kernel.id, role) == XM_READ)
            TRY(convert(job->copy[role], tensor));
        tensor = job->copy[role];
    }
    stack_heads(tensor, add(job, role, tensor));
    return XM_OK;
}

/* ---- the mask ---- */

XShape scores_shape(const XTensor *q, const XTensor *k) {
    XShape shape = xm_shape(q);
    int64_t *last = shape.dim + shape.rank - 3;
    last[0] = tensor_dims(q)[q->rank - 2];
    last[1] = tensor_dims(q)[q->rank - 3];
    last[2] = tensor_dims(k)[k->rank - 3];
    return shape;
}

static void spread_over_scores(const Attention *attention, const XTensor *tensor, Layout *layout) {
    XShape scores = scores_shape(attention->tensor[Q], attention->tensor[K]);
    tensor_layout(tensor, layout);
    layout_broadcast(layout, scores.rank, scores.dim);
}

XShape distinct_mask_shape(const Attention *attention) {
    Layout layout;
    spread_over_scores(attention, attention->tensor[MASK], &layout);
    int leading = layout.rank - 3;
    bool sequences_differ = false;
    for (int axis = 0; axis < leading; axis++)
        sequences_differ |= layout.dim[axis] > 1 && layout.stride[axis] != 0;
    XShape shape = {layout.rank};
    for (int axis = 0; axis < layout.rank; axis++) {
        bool differs = axis < leading ? sequences_differ : layout.stride[axis] != 0;
        shape.dim[axis] = differs ? layout.dim[axis] : 1;
    }
    return shape;
}

static bool stack_scores(const Attention *attention, const XTensor *tensor, Layout *layout) {
    spread_over_scores(attention, tensor, layout);
    if (!merge_leading_axes(layout))
        return false;
    layout_swap_axes(layout, 1, 2);
    return true;
}

static XTensor *copy_mask(const Attention *attention, XDType dtype) {
    XShape shape = distinct_mask_shape(attention);
    Layout layout;
    spread_over_scores(attention, attention->tensor[MASK], &layout);
    memcpy(layout.dim, shape.dim, (size_t)shape.rank * sizeof *shape.dim);
    XTensor *distinct = tensor_view(attention->tensor[MASK], &layout);
    XTensor *copy = distinct ? tensor_scratch(attention->pool, dtype, shape.rank, shape.dim) : NULL;
    if (copy)
        copy = tensor_if_ok(copy, convert(copy, distinct));
    xm_release(distinct);
    return copy;
}

static XStatus add_mask(Job *job, int role, const XTensor *mask) {
    XDType dtype = mask->dtype == XM_BOOL ? XM_BOOL : scalar_wide(job->dtype);
    Layout layout;
    if (mask->dtype != dtype || !stack_scores(job->attention, mask, &layout))
        mask = job->copy[role] = copy_mask(job->attention, dtype);
    if (!mask)
        return noted_cause()->status;
    stack_scores(job->attention, mask, add(job, role, mask));
    return XM_OK;
}

/* ---- the call ---- */

static XStatus find_workspace(const Job *job, size_t *bytes) {
    const KernelCall *kernel = &job->call.kernel;
    if (kernel->id == KERNEL_ATTENTION_BY_SPANS) {
        Heads heads = heads_of(kernel);
        *bytes = (size_t)outcome_offset(&heads, heads.all_heads * heads.queries, 0) * sizeof(float);
    }
#ifdef XMEM_CUDA
    if (kernel->id == KERNEL_ATTENTION && is_on_cuda(job->attention))
        return fused_workspace(pool_device(job->attention->pool), kernel, bytes);
#endif
    return XM_OK;
}

static XStatus add_workspace(Job *job) {
    size_t bytes = 0;
    TRY(find_workspace(job, &bytes));
    if (bytes == 0)
        return XM_OK;
    job->copy[WORKSPACE] = tensor_scratch(job->attention->pool, XM_U8, 1, &(int64_t){(int64_t)bytes});
    if (!job->copy[WORKSPACE])
        return noted_cause()->status;
    add(job, WORKSPACE, job->copy[WORKSPACE]);
    return XM_OK;
}

static XStatus run_job(Job *job) {
    const XTensor *const *tensor = job->attention->tensor;
    for (int role = 0; role < WORKSPACE; role++) {
        if (!tensor[role])
            continue;
        if (role <= D_V)
            TRY(add_rows(job, role, tensor[role]));
        else if (role == MASK || role == D_MASK)
            TRY(add_mask(job, role, tensor[role]));
        else
            add(job, role, tensor[role]);
    }
    TRY(add_workspace(job));
    TRY(call_run(&job->call));
    for (int role = 0; role <= D_V; role++)
        if (job->copy[role] && access_of(job->call.kernel.id, role) == XM_WRITE)
            TRY(convert(tensor[role], job->copy[role]));
    return XM_OK;
}

XStatus attention_run(const Attention *attention, KernelId id) {
    Job job;
    job.attention = attention;
    job.dtype = working_dtype(attention, id);
    memset(job.copy, 0, sizeof job.copy);
    call_begin(&job.call, id);
    job.call.kernel.parameter[ATTENTION_IS_CAUSAL] = attention->is_causal;
    job.call.kernel.parameter[ATTENTION_IN_TF32] = attention->in_tf32;
    job.call.kernel.parameter[ATTENTION_SCALE] = attention->scale;
    XStatus status = run_job(&job);
    for (int role = 0; role < ATTENTION_OPERANDS; role++)
        xm_release(job.copy[role]);
    return status;
}
