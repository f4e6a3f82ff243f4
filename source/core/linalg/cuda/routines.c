/* Linear algebra through cuBLAS and cuSOLVER. Many small matrices go to a batched call, and a few large ones
 * to a plain call each.
 *
 * A workspace begins with LEAST_WORKSPACE bytes for cuBLAS, and room for the statuses that nobody reads. The
 * rest holds the pointer tables of a batched call, or else cuSOLVER's work. */
#include "core/blas.h"
#include "core/linalg/auxiliary.h"
#include "core/linalg/cuda/cholesky.h"
#include "core/linalg/cuda/handles.h"
#include "core/linalg/cuda/stacks.h"

enum {
    MOST_AT_ONCE = 65535, /* the batched calls lay their matrices along a grid axis that ends there */
    LARGEST_JACOBI = 32   /* the limit of gesvdjBatched */
};

static const size_t BEFORE_WORK = LEAST_WORKSPACE + (MOST_AT_ONCE + 1) * sizeof(int);

#define CUBLAS(dtype, routine, ...) \
    cublas_check(BY_DTYPE(dtype, cublasS##routine, cublasD##routine, __VA_ARGS__), "cuBLAS's " #routine)
#define CUSOLVER(dtype, routine, ...) \
    cusolver_check(BY_DTYPE(dtype, cusolverDnS##routine, cusolverDnD##routine, __VA_ARGS__), #routine)

/* ---- the choice of routine, and its workspace ---- */

static int64_t matrix_count(const KernelCall *call) {
    return stack_count(&call->operand[1]);
}

static bool is_batched(const KernelCall *call) {
    const Operand *first = &call->operand[0];
    int64_t count = matrix_count(call);
    switch (call->id) {
    case KERNEL_CHOLESKY:
        return count > 1;
    case KERNEL_CHOLESKY_SOLVE:
        return last_dim(first, 1) > 1 || (count > 1 && count >= last_dim(first, 2) / 128);
    case KERNEL_LEAST_SQUARES:
        return true;
    case KERNEL_SVD:
        return stack_rows(first) <= LARGEST_JACOBI;
    default:
        return is_worth_batching(count, stack_rows(first));
    }
}

static bool is_reflecting(const KernelCall *call) {
    return call->id == KERNEL_HOUSEHOLDER || call->id == KERNEL_REFLECT;
}

static bool takes_tables(const KernelCall *call) {
    return is_batched(call) && call->id != KERNEL_SVD && !is_reflecting(call);
}

static bool takes_cusolver(const KernelCall *call) {
    return is_reflecting(call) ? !is_batched(call) : call->id == KERNEL_CHOLESKY || call->id == KERNEL_SVD;
}

static cusolverEigMode_t jacobi_mode(const KernelCall *call) {
    return call->parameter[0] != 0 ? CUSOLVER_EIG_MODE_VECTOR : CUSOLVER_EIG_MODE_NOVECTOR;
}

/* The numbers of work that cuSOLVER wants. It does not look at the addresses. */
static XStatus query_work(Handle *handle, const KernelCall *call, int *length) {
    XDType dtype = call->operand[0].dtype;
    int m = stack_rows(&call->operand[0]);
    int n = stack_columns(&call->operand[0]);
    TRY(need_cusolver(handle));
    cusolverDnHandle_t solver = handle->cusolver;
    if (call->id == KERNEL_CHOLESKY)
        return CUSOLVER(dtype, potrf_bufferSize, solver, CUBLAS_FILL_MODE_LOWER, n, NULL, n, length);
    if (call->id == KERNEL_HOUSEHOLDER)
        return CUSOLVER(dtype, geqrf_bufferSize, solver, m, n, NULL, m, length);
    if (call->id == KERNEL_REFLECT)
        return CUSOLVER(dtype, ormqr_bufferSize, solver, CUBLAS_SIDE_LEFT,
                        cublas_operation(call->parameter[0] != 0), m, n, stack_order(&call->operand[1]), NULL,
                        m, NULL, NULL, m, length);
    if (!is_batched(call))
        return CUSOLVER(dtype, gesvdj_bufferSize, solver, jacobi_mode(call), 0, n, n, NULL, n, NULL, NULL, n,
                        NULL, n, length, handle->jacobi);
    return CUSOLVER(dtype, gesvdjBatched_bufferSize, solver, jacobi_mode(call), n, n, NULL, n, NULL, NULL, n,
                    NULL, n, length, handle->jacobi, (int)lesser(matrix_count(call), MOST_AT_ONCE));
}

static XStatus query_work_on(const Device *device, const KernelCall *call, int *length) {
    CudaCaller caller;
    TRY(cuda_enter(device, &caller));
    Handle *handle;
    XStatus status = borrow_handle(device, &handle);
    if (status == XM_OK) {
        status = query_work(handle, call, length);
        return_handle(device, handle);
    }
    cuda_leave(caller);
    return status;
}

XStatus cuda_linalg_workspace(const Device *device, const KernelCall *call, size_t *bytes) {
    size_t element_bytes = xm_dtype_size(call->operand[0].dtype);
    *bytes = BEFORE_WORK;
    if (is_small_cholesky(call)) {
        *bytes = 0;
    } else if (takes_tables(call)) {
        *bytes += 2 * (size_t)matrix_count(call) * sizeof(void *);
    } else if (takes_cusolver(call)) {
        int length = 0;
        TRY(query_work_on(device, call, &length));
        if (length < 0)
            return fail(XM_ERR_UNSUPPORTED, "the matrices need more workspace than cuSOLVER can count");
        *bytes += (size_t)length * element_bytes;
    }
    return XM_OK;
}

/* ---- routines ---- */

/* What one call of a library works on: `count` matrices from the `first`, or just that one if not batched. */
typedef struct {
    const KernelCall *call;
    const Handle *handle;
    XDType dtype;
    bool batched;
    int64_t first;
    int count;
    void *work;
    int work_length;
    int *unread_status;
} Part;

typedef XStatus Routine(const Part *part);

/* What comes before the first part: one of the functions of stacks.h that take tables. */
typedef XStatus Stage(Queue queue, const KernelCall *call, void **tables);

static void *address_in(const Part *part, int operand) {
    return stack_at(&part->call->operand[operand], part->first);
}

static void *table_of(const Part *part, int operand) {
    return (void **)part->work + operand * matrix_count(part->call) + part->first;
}

static XStatus cholesky(const Part *part) {
    cusolverDnHandle_t solver = part->handle->cusolver;
    int n = stack_rows(&part->call->operand[0]);
    if (part->batched)
        return CUSOLVER(part->dtype, potrfBatched, solver, CUBLAS_FILL_MODE_LOWER, n, table_of(part, 0), n,
                        address_in(part, 2), part->count);
    return CUSOLVER(part->dtype, potrf, solver, CUBLAS_FILL_MODE_LOWER, n, address_in(part, 0), n, part->work,
                    part->work_length, address_in(part, 2));
}

/* cuBLAS sees row-major right-hand sides transposed, so they are divided from the right. The plain call gets
 * just one, which is a column too. potrsBatched is no choice: it overwrites the factors' other triangle. */
static XStatus cholesky_solve(const Part *part) {
    BlasMatrix l = blas_matrix(&part->call->operand[1].layout);
    cublasFillMode_t triangle = l.transposed ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER;
    int n = (int)last_dim(&part->call->operand[0], 2);
    int k = (int)last_dim(&part->call->operand[0], 1);
    BlasScalar one = blas_scalar(part->dtype, 1);
    for (int pass = 0; pass < 2; pass++) {
        bool turned = l.transposed == (pass == 0);
        if (part->batched)
            TRY(CUBLAS(part->dtype, trsmBatched, part->handle->cublas, CUBLAS_SIDE_RIGHT, triangle,
                       cublas_operation(turned), CUBLAS_DIAG_NON_UNIT, k, n, (void *)&one, table_of(part, 1),
                       (int)l.lead, table_of(part, 0), k, part->count));
        else
            TRY(CUBLAS(part->dtype, trsm, part->handle->cublas, CUBLAS_SIDE_LEFT, triangle,
                       cublas_operation(!turned), CUBLAS_DIAG_NON_UNIT, n, 1, (void *)&one,
                       address_in(part, 1), (int)l.lead, address_in(part, 0), n));
    }
    return XM_OK;
}

static XStatus least_squares(const Part *part) {
    const Operand *operand = part->call->operand;
    int m = stack_rows(&operand[0]);
    int refused = 0; /* on the host, unlike cuSOLVER's */
    TRY(CUBLAS(part->dtype, gelsBatched, part->handle->cublas, CUBLAS_OP_N, m, (int)last_dim(&operand[1], 1),
               (int)last_dim(&operand[2], 1), table_of(part, 0), m, table_of(part, 1), m, &refused,
               part->unread_status, part->count));
    return refused == 0 ? XM_OK : fail(XM_ERR_DEVICE, "cuBLAS's gelsBatched refused argument %d", -refused);
}

static XStatus householder(const Part *part) {
    int m = stack_rows(&part->call->operand[0]);
    int n = stack_columns(&part->call->operand[0]);
    return CUSOLVER(part->dtype, geqrf, part->handle->cusolver, m, n, address_in(part, 0), m,
                    address_in(part, 1), part->work, part->work_length, part->unread_status);
}

static XStatus reflect(const Part *part) {
    const KernelCall *call = part->call;
    int m = stack_rows(&call->operand[0]);
    return CUSOLVER(part->dtype, ormqr, part->handle->cusolver, CUBLAS_SIDE_LEFT,
                    cublas_operation(call->parameter[0] != 0), m, stack_columns(&call->operand[0]),
                    stack_order(&call->operand[1]), address_in(part, 1), m, address_in(part, 2),
                    address_in(part, 0), m, part->work, part->work_length, part->unread_status);
}

static XStatus solve_triangle(const Part *part) {
    const Operand *b = &part->call->operand[0];
    const Operand *r = &part->call->operand[1];
    cublasOperation_t orientation = cublas_operation(part->call->parameter[0] != 0);
    BlasScalar one = blas_scalar(part->dtype, 1);
    if (part->batched)
        return CUBLAS(part->dtype, trsmBatched, part->handle->cublas, CUBLAS_SIDE_LEFT,
                      CUBLAS_FILL_MODE_UPPER, orientation, CUBLAS_DIAG_NON_UNIT, stack_order(r),
                      stack_columns(b), (void *)&one, table_of(part, 1), stack_rows(r), table_of(part, 0),
                      stack_rows(b), part->count);
    return CUBLAS(part->dtype, trsm, part->handle->cublas, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER,
                  orientation, CUBLAS_DIAG_NON_UNIT, stack_order(r), stack_columns(b), (void *)&one,
                  address_in(part, 1), stack_rows(r), address_in(part, 0), stack_rows(b));
}

/* gesvd is no choice: it iterates on the host, and sends up every rotation. */
static XStatus svd(const Part *part) {
    const KernelCall *call = part->call;
    int n = stack_rows(&call->operand[0]);
    void *u = stack_at(&call->operand[0], matrix_count(call) + part->first);
    void *v = stack_at(&call->operand[0], 2 * matrix_count(call) + part->first);
    if (part->batched)
        return CUSOLVER(part->dtype, gesvdjBatched, part->handle->cusolver, jacobi_mode(call), n, n,
                        address_in(part, 0), n, address_in(part, 1), u, n, v, n, part->work,
                        part->work_length, address_in(part, 2), part->handle->jacobi, part->count);
    return CUSOLVER(part->dtype, gesvdj, part->handle->cusolver, jacobi_mode(call), 0, n, n,
                    address_in(part, 0), n, address_in(part, 1), u, n, v, n, part->work, part->work_length,
                    address_in(part, 2), part->handle->jacobi);
}

static XStatus run_parts(Handle *handle, Queue queue, const KernelCall *call, Stage *stage,
                         Routine *routine) {
    XDType dtype = call->operand[0].dtype;
    Part part = {.call = call,
                 .handle = handle,
                 .dtype = dtype,
                 .batched = is_batched(call),
                 .work = workspace_start(call) + BEFORE_WORK,
                 .work_length = (int)((workspace_bytes(call) - BEFORE_WORK) / xm_dtype_size(dtype)),
                 .unread_status = (int *)(workspace_start(call) + LEAST_WORKSPACE)};
    TRY(stage(queue, call, takes_tables(call) ? part.work : NULL));
    if (takes_cusolver(call)) {
        TRY(need_cusolver(handle));
        TRY(cusolver_check(cusolverDnSetStream(handle->cusolver, queue.handle), "cusolverDnSetStream"));
    } else {
        TRY(prepare_cublas(handle->cublas, queue, workspace_start(call), LEAST_WORKSPACE));
    }
    for (; part.first < matrix_count(call); part.first += part.count) {
        part.count = part.batched ? (int)lesser(matrix_count(call) - part.first, MOST_AT_ONCE) : 1;
        TRY(routine(&part));
    }
    return XM_OK;
}

static XStatus run(Queue queue, const KernelCall *call, Stage *stage, Routine *routine) {
    Handle *handle;
    TRY(borrow_handle(queue.device, &handle));
    XStatus status = run_parts(handle, queue, call, stage, routine);
    return_handle(queue.device, handle);
    return status;
}

XStatus cuda_cholesky(Queue queue, const KernelCall *call) {
    if (is_small_cholesky(call))
        return small_cholesky(queue, call);
    TRY(run(queue, call, stage_triangles, cholesky));
    return finish_factors(queue, call);
}

XStatus cuda_cholesky_solve(Queue queue, const KernelCall *call) {
    return run(queue, call, stage_sides, cholesky_solve);
}

XStatus cuda_least_squares(Queue queue, const KernelCall *call) {
    return run(queue, call, stage_systems, least_squares);
}

XStatus cuda_householder(Queue queue, const KernelCall *call) {
    return is_batched(call) ? householder_by_blocks(queue, call) : run(queue, call, fill_tables, householder);
}

XStatus cuda_reflect(Queue queue, const KernelCall *call) {
    return is_batched(call) ? reflect_by_warps(queue, call) : run(queue, call, fill_tables, reflect);
}

XStatus cuda_solve_triangle(Queue queue, const KernelCall *call) {
    return run(queue, call, fill_tables, solve_triangle);
}

/* The Jacobi routines give V where LAPACK gives V'. */
XStatus cuda_svd(Queue queue, const KernelCall *call) {
    TRY(run(queue, call, fill_tables, svd));
    if (call->parameter[0] == 0)
        return XM_OK;
    KernelCall turn = {.id = KERNEL_AUXILIARY,
                       .parameter = {AUX_TRANSPOSE},
                       .operand_count = 1,
                       .operand = {call->operand[0]}};
    turn.operand[0].data = stack_at(&call->operand[0], 2 * matrix_count(call));
    turn.operand[0].layout.dim[0] = matrix_count(call);
    return cuda_auxiliary(queue, &turn);
}
