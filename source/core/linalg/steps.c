/* A job's kernel calls. */
#include <inttypes.h>
#include <limits.h>

#include "core/linalg/job.h"
#include "tensor/access.h"

#ifdef XMEM_CUDA
#include "device/cuda/cuda_backend.h"
#include "device/cuda/cuda_device.h"
#endif

/* Whether a step on the tensor has anything to do. */
static bool has_work(const Job *job, const XTensor *tensor) {
    return job->status == XM_OK && tensor_count(tensor) > 0;
}

static void add_stack(Call *call, const XTensor *matrices, XAccess access) {
    int64_t rows = rows_of(matrices);
    int64_t columns = columns_of(matrices);
    layout_row_major(call_operand(call, matrices, access), 3,
                     (int64_t[]){tensor_count(matrices) / (rows * columns), rows, columns});
}

/* As [count, the rest]. */
static void add_list(const Job *job, Call *call, const XTensor *tensor, XAccess access) {
    int64_t count = batch_count(job);
    layout_row_major(call_operand(call, tensor, access), 2, (int64_t[]){count, tensor_count(tensor) / count});
}

static XStatus workspace_needed(const Device *device, const KernelCall *call, size_t *bytes) {
    const Operand *first = &call->operand[0];
    if (last_dim(first, 1) * last_dim(first, 2) > INT_MAX)
        return fail(XM_ERR_UNSUPPORTED, "a matrix of %" PRId64 " elements is more than LAPACK can count",
                    last_dim(first, 1) * last_dim(first, 2));
#ifdef XMEM_CUDA
    if (device->backend == &cuda_backend)
        return cuda_linalg_workspace(device, call, bytes);
#endif
    (void)device;
    return cpu_linalg_workspace(call, bytes);
}

void job_run(Job *job, Call *call, size_t workspace) {
    XTensor *bytes = NULL;
    if (workspace > 0) {
        bytes = tensor_scratch(job->pool, XM_U8, 1, (int64_t[]){(int64_t)workspace});
        if (!bytes) {
            job->status = noted_cause()->status;
            return;
        }
        call_operand(call, bytes, XM_WRITE);
    }
    job->status = call_run(call);
    xm_release(bytes);
}

/* For a call that goes to a library. */
static void run_routine(Job *job, Call *call) {
    size_t bytes = 0;
    job->status = workspace_needed(pool_device(job->pool), &call->kernel, &bytes);
    if (job->status == XM_OK)
        job_run(job, call, bytes > 0 ? bytes + WORKSPACE_ALIGNMENT : 0);
}

/* As [count, rows, columns] over the whole batch: the matrices themselves if their strides allow it and they
 * are `usable`, and otherwise a copy. */
static void add_input(Job *job, Call *call, const XTensor *matrices, bool usable) {
    XShape shape = job->batch;
    shape.dim[shape.rank++] = rows_of(matrices);
    shape.dim[shape.rank++] = columns_of(matrices);
    int64_t dims[] = {batch_count(job), rows_of(matrices), columns_of(matrices)};
    Layout layout;
    tensor_layout(matrices, &layout);
    layout_broadcast(&layout, shape.rank, shape.dim);
    if (!usable || !layout_reshape(&layout, 3, dims)) {
        matrices = job_copy(job, tensor_scratch, matrices);
        layout_row_major(&layout, 3, dims);
    }
    if (matrices)
        *call_operand(call, matrices, XM_READ) = layout;
}

static void begin_on_stack(Call *call, KernelId id, XTensor *stack, double parameter) {
    call_begin(call, id);
    call->kernel.parameter[0] = parameter;
    add_stack(call, stack, XM_READ_WRITE);
}

void job_cholesky(Job *job, XTensor *l, const XTensor *a, XTensor *status) {
    if (!has_work(job, l))
        return;
    Call call;
    call_begin(&call, KERNEL_CHOLESKY);
    add_stack(&call, l, XM_WRITE);
    add_input(job, &call, a, true);
    add_list(job, &call, status, XM_WRITE);
    if (job->status == XM_OK)
        run_routine(job, &call);
}

void job_cholesky_solve(Job *job, XTensor *x, const XTensor *l, const XTensor *b) {
    if (!has_work(job, x))
        return;
    Call call;
    call_begin(&call, KERNEL_CHOLESKY_SOLVE);
    layout_row_major(call_operand(&call, x, XM_WRITE), 3,
                     (int64_t[]){batch_count(job), rows_of(b), columns_of(b)});
    add_input(job, &call, l, suits_blas(l));
    add_input(job, &call, b, true);
    if (job->status == XM_OK)
        run_routine(job, &call);
}

void job_least_squares(Job *job, XTensor *x, const XTensor *a, const XTensor *b, XTensor *status) {
    if (job->status != XM_OK)
        return;
    XTensor *stack = job_matrices(job, tensor_scratch, columns_of(a) + columns_of(b), rows_of(a));
    if (!stack)
        return;
    Call call;
    call_begin(&call, KERNEL_LEAST_SQUARES);
    add_stack(&call, stack, XM_WRITE);
    add_input(job, &call, a, true);
    add_input(job, &call, b, true);
    if (job->status == XM_OK)
        run_routine(job, &call);
    if (job->status != XM_OK)
        return;
    call_begin(&call, KERNEL_SOLUTIONS);
    call.kernel.parameter[0] = rank_tolerance(a);
    layout_row_major(call_operand(&call, x, XM_WRITE), 3,
                     (int64_t[]){batch_count(job), columns_of(a), columns_of(b)});
    add_stack(&call, stack, XM_READ);
    add_list(job, &call, status, XM_WRITE);
    job->status = call_run(&call);
}

Reflectors job_householder(Job *job, XTensor *stack) {
    if (!has_work(job, stack))
        return (Reflectors){stack, NULL};
    int64_t order = lesser(rows_of(stack), columns_of(stack));
    XTensor *scales = job_make(job, tensor_scratch, job->dtype, 1, &order);
    if (scales) {
        Call call;
        begin_on_stack(&call, KERNEL_HOUSEHOLDER, stack, 0);
        add_list(job, &call, scales, XM_WRITE);
        run_routine(job, &call);
    }
    return (Reflectors){stack, scales};
}

/* LAPACK writes to the reflectors, and then restores them. */
void job_reflect(Job *job, XTensor *stack, Reflectors q, Orientation orientation) {
    if (!has_work(job, stack) || !q.scales)
        return;
    Call call;
    begin_on_stack(&call, KERNEL_REFLECT, stack, orientation == TRANSPOSED);
    add_stack(&call, q.stack, XM_READ_WRITE);
    add_list(job, &call, q.scales, XM_READ);
    run_routine(job, &call);
}

void job_solve_triangle(Job *job, XTensor *stack, const XTensor *r, Orientation orientation) {
    if (!has_work(job, stack) || !has_work(job, r))
        return;
    Call call;
    begin_on_stack(&call, KERNEL_SOLVE_TRIANGLE, stack, orientation == TRANSPOSED);
    add_stack(&call, r, XM_READ);
    run_routine(job, &call);
}

void job_svd(Job *job, XTensor *squares, XTensor *values, XTensor *status, bool with_vectors) {
    if (!has_work(job, squares))
        return;
    Call call;
    begin_on_stack(&call, KERNEL_SVD, squares, with_vectors);
    add_list(job, &call, values, XM_WRITE);
    add_list(job, &call, status, XM_WRITE);
    run_routine(job, &call);
}

void job_auxiliary(Job *job, AuxId id, XTensor *matrices, XTensor *numbers, double tolerance) {
    if (!has_work(job, matrices))
        return;
    bool writes_matrices = aux_writes_matrices(id);
    Call call;
    call_begin(&call, KERNEL_AUXILIARY);
    call.kernel.parameter[0] = id;
    call.kernel.parameter[1] = tolerance;
    add_stack(&call, matrices, writes_matrices ? XM_READ_WRITE : XM_READ);
    if (numbers)
        add_list(job, &call, numbers, writes_matrices ? XM_READ : XM_READ_WRITE);
    job->status = call_run(&call);
}

void job_unscale_solutions(Job *job, XTensor *stack, const XTensor *of_matrices, const XTensor *of_sides) {
    if (!has_work(job, stack))
        return;
    Call call;
    begin_on_stack(&call, KERNEL_AUXILIARY, stack, AUX_UNSCALE_SOLUTIONS);
    add_list(job, &call, of_matrices, XM_READ);
    add_list(job, &call, of_sides, XM_READ);
    job->status = call_run(&call);
}

/* A short status is quicker to read whole than to search where it lies. */
static XStatus find_first_failure(const Job *job, const XTensor *status, int64_t *index) {
    int32_t whole[256];
    if (batch_count(job) <= (int64_t)COUNT_OF(whole)) {
        TRY(tensor_read(status, whole));
        *index = first_failure(whole, batch_count(job));
        return XM_OK;
    }
    XTensor *first = tensor_scratch(job->pool, XM_I64, 1, (int64_t[]){1});
    if (!first)
        return noted_cause()->status;
    Call call;
    call_begin(&call, KERNEL_FIRST_FAILURE);
    call_operand(&call, first, XM_WRITE);
    add_list(job, &call, status, XM_READ);
    XStatus found = call_run(&call);
    if (found == XM_OK)
        found = tensor_read(first, index);
    xm_release(first);
    return found;
}

int64_t job_first_failure(Job *job, const XTensor *status) {
    int64_t index = 0;
    if (has_work(job, status))
        job->status = find_first_failure(job, status, &index);
    return job->status == XM_OK ? index : batch_count(job);
}

/* Which of an operand's own matrices stands at an index of the batch. */
static int64_t own_index(const Job *job, const XTensor *matrices, int64_t index) {
    Layout layout;
    layout_row_major(&layout, matrices->rank - 2, tensor_dims(matrices));
    layout_broadcast(&layout, job->batch.rank, job->batch.dim);
    return offset_over(&layout, layout.rank, index);
}

void job_require(Job *job, const XTensor *status, const XTensor *subject, const char *fault) {
    int64_t index = job_first_failure(job, status);
    if (index < batch_count(job))
        job->status = fail(XM_ERR_NUMERIC, "matrix %" PRId64 " of %s %s", own_index(job, subject, index),
                           tensor_text(subject).text, fault);
}
