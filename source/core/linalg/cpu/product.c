/* Dense products on the host. Those that blocked.h does not take go through OpenBLAS. That may count in 32
 * bits, so whatever it cannot take whole is fed to it in tiles, copied to the workspace. */
#include <cblas.h>
#include <limits.h>

#include "core/blas.h"
#include "core/cpu/openblas.h"
#include "core/cpu/run.h"
#include "core/linalg/cpu/blocked.h"
#include "core/linalg/cpu/dispatch.h"

typedef struct {
    void *data;
    BlasMatrix form;
} Matrix;

typedef struct {
    int64_t m, n, k;
} Extent;

/* c = alpha a b + beta c. */
static void gemm(XDType dtype, Extent extent, Matrix c, Matrix a, Matrix b, double alpha, double beta) {
#define GEMM(function, first, second)                                                                    \
    function(CblasRowMajor, a.form.transposed ? CblasTrans : CblasNoTrans,                               \
             b.form.transposed ? CblasTrans : CblasNoTrans, (int)extent.m, (int)extent.n, (int)extent.k, \
             first, a.data, (int)a.form.lead, b.data, (int)b.form.lead, second, c.data, (int)c.form.lead)
    const BlasScalar scalars[] = {blas_scalar(dtype, alpha), blas_scalar(dtype, beta)};
    if (dtype == XM_F32)
        GEMM(cblas_sgemm, (float)alpha, (float)beta);
    else if (dtype == XM_F64)
        GEMM(cblas_dgemm, alpha, beta);
    else if (dtype == XM_C64)
        GEMM(cblas_cgemm, &scalars[0], &scalars[1]);
    else
        GEMM(cblas_zgemm, &scalars[0], &scalars[1]);
#undef GEMM
}

static Extent whole_extent(const KernelCall *call) {
    return (Extent){last_dim(&call->operand[0], 2), last_dim(&call->operand[0], 1),
                    last_dim(&call->operand[1], 1)};
}

static bool is_blocked(const KernelCall *call) {
    XDType dtype = call->operand[1].dtype;
    if (dtype != XM_F32)
        return dtype == XM_F16 || dtype == XM_BF16;
    Extent whole = whole_extent(call);
    return blocked_outruns_sgemm() || lesser(whole.m, whole.n) <= FEW_ROWS;
}

bool cpu_product_needs_workspace(const KernelCall *call) {
    for (int i = 0; i < 3; i++) {
        const Operand *operand = &call->operand[i];
        if (last_dim(operand, 1) > INT_MAX || last_dim(operand, 2) > INT_MAX ||
            blas_matrix(&operand->layout).lead > INT_MAX)
            return !is_blocked(call);
    }
    return false;
}

static void multiply_whole(const KernelCall *call, int64_t batch) {
    Matrix matrix[3];
    for (int i = 0; i < 3; i++) {
        const Operand *operand = &call->operand[i];
        matrix[i] =
            (Matrix){matrix_at(operand, operand->layout.rank - 2, batch), blas_matrix(&operand->layout)};
    }
    gemm(call->operand[0].dtype, whole_extent(call), matrix[0], matrix[1], matrix[2],
         call->parameter[PRODUCT_ALPHA], call->parameter[PRODUCT_BETA]);
}

/* ---- in tiles ---- */

/* Room in the workspace for a square part of one of an operand's matrices. */
typedef struct {
    const Operand *operand;
    int64_t offset; /* of the matrix */
    size_t row_bytes;
    Matrix copy;
} Tile;

static void move_tile(const Tile *tile, XAccess access, int64_t top, int64_t left, int64_t rows,
                      int64_t columns) {
    const Operand *operand = tile->operand;
    int64_t corner = tile->offset + top * last_stride(operand, 2) + left * last_stride(operand, 1);
    for (int64_t row = 0; row < rows; row++) {
        Run run = {operand, corner + row * last_stride(operand, 2), columns};
        char *array = (char *)tile->copy.data + (size_t)row * tile->row_bytes;
        if (access == XM_READ)
            run_widen(run, array);
        else
            run_narrow(run, array);
    }
}

static void multiply_in_tiles(const KernelCall *call, int64_t batch) {
    const Operand *workspace = &call->operand[call->operand_count - 1];
    XDType dtype = call->operand[0].dtype;
    size_t room = (size_t)operand_count(workspace) / 3 / xm_dtype_size(dtype);
    int64_t side = (int64_t)1 << floor_log2(room) / 2;
    size_t row_bytes = (size_t)side * xm_dtype_size(dtype);
    Tile tile[3];
    for (size_t i = 0; i < 3; i++) {
        const Layout *layout = &call->operand[i].layout;
        Matrix square = {workspace->data + i * (size_t)side * row_bytes, {.lead = side}};
        tile[i] = (Tile){&call->operand[i], offset_over(layout, layout->rank - 2, batch), row_bytes, square};
    }

    Extent whole = whole_extent(call);
    double beta = call->parameter[PRODUCT_BETA];
    for (int64_t top = 0; top < whole.m; top += side) {
        for (int64_t left = 0; left < whole.n; left += side) {
            Extent part = {lesser(side, whole.m - top), lesser(side, whole.n - left), 0};
            if (beta != 0)
                move_tile(&tile[0], XM_READ, top, left, part.m, part.n);
            for (int64_t inner = 0; inner < whole.k; inner += side) {
                part.k = lesser(side, whole.k - inner);
                move_tile(&tile[1], XM_READ, top, inner, part.m, part.k);
                move_tile(&tile[2], XM_READ, inner, left, part.k, part.n);
                gemm(dtype, part, tile[0].copy, tile[1].copy, tile[2].copy, call->parameter[PRODUCT_ALPHA],
                     inner > 0 ? 1 : beta);
            }
            move_tile(&tile[0], XM_WRITE, top, left, part.m, part.n);
        }
    }
}

static XStatus multiply(const KernelCall *call) {
    const Layout *result = &call->operand[0].layout;
    bool tiled = cpu_product_needs_workspace(call);
    int64_t batches = count_over(result, result->rank - 2);
    for (int64_t batch = 0; batch < batches; batch++)
        (tiled ? multiply_in_tiles : multiply_whole)(call, batch);
    return XM_OK;
}

/* OpenBLAS turns to threads for a complex product of an eighth of the size. */
static bool is_small(const KernelCall *call) {
    Extent whole = whole_extent(call);
    double weight = scalar_is_complex(call->operand[0].dtype) ? 8 : 1;
    return weight * (double)whole.m * (double)whole.n * (double)whole.k <= MULTIPLICATIONS_ON_ONE_THREAD;
}

XStatus cpu_product(const KernelCall *call) {
    if (is_blocked(call))
        return blocked_product(call, microkernels_for(call->operand[1].dtype));
    return blas_run(call, is_small(call), multiply);
}

static void copy_bias(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *c = &call->operand[0];
    size_t bytes = (size_t)last_dim(c, 1) * xm_dtype_size(c->dtype);
    for (int64_t row = begin; row < end; row++)
        memcpy(c->data + (size_t)row * bytes, call->operand[3].data, bytes);
}

XStatus cpu_biased_product(const KernelCall *call) {
    if (is_blocked(call))
        return cpu_product(call);
    cpu_for(call, last_dim(&call->operand[0], 2), last_dim(&call->operand[0], 1), copy_bias);
    KernelCall adding = *call;
    adding.parameter[PRODUCT_BETA] = 1;
    return cpu_product(&adding);
}
