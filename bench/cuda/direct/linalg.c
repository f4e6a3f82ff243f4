/* The calls of cuBLAS and cuSOLVER that a user would write by hand, for bench/compute/linalg.py. They copy
 * what the libraries overwrite and check the status as xmem does. All else is made beforehand. */
#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cusolverDn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

/* Contiguous matrices, with a table of their addresses on the device. */
typedef struct {
    void *data;
    void *table;
    size_t bytes;
} Batch;

/* Mirrored in linalg.py. */
typedef struct {
    cudaDataType_t type;
    cublasComputeType_t compute;
    int count, m, n, k;
    double alpha, beta;
    Batch a, b, result, factors;
} Problem;

/* xmem's side of a product, so that it too crosses from Python once. Mirrored in linalg.py. */
typedef struct {
    void *(*multiply)(const void *a, const void *b);
    void (*release)(void *tensor);
    const void *a, *b;
} OurProduct;

void our_product(const OurProduct *p);
void direct_open(void);
void direct_product(const Problem *p);
void direct_cholesky_by_rows(const Problem *p);
void direct_cholesky_by_columns(const Problem *p);
void direct_solve_by_columns(const Problem *p);
void direct_solve_by_rows(const Problem *p);
void direct_lstsq(const Problem *p);

enum {
    CUBLAS_BYTES = 32 << 20,
    WORK_BYTES = 256 << 20,
    WORK_LENGTH = WORK_BYTES / 8,
    MOST_MATRICES = 1 << 16
};

static cublasHandle_t cublas;
static cusolverDnHandle_t cusolver;
static void *work, *scales;
static int *status, *pinned_status;

static void must(int error, const char *what) {
    if (error != 0) {
        fprintf(stderr, "%s failed with %d\n", what, error);
        exit(EXIT_FAILURE);
    }
}

#define MUST(call) must((int)(call), #call)
#define BY_TYPE(library, routine, ...)                                                                       \
    must((int)(p->type == CUDA_R_32F ? library##S##routine(__VA_ARGS__) : library##D##routine(__VA_ARGS__)), \
         #routine)
#define CUBLAS(routine, ...) BY_TYPE(cublas, routine, cublas, __VA_ARGS__)
#define CUSOLVER(routine, ...) BY_TYPE(cusolverDn, routine, cusolver, __VA_ARGS__)

/* The address of a number in the problem's precision. */
#define SCALAR(value) (p->type == CUDA_R_64F ? (void *)&(double){value} : (void *)&(float){(float)(value)})

void direct_open(void) {
    void *cublas_work;
    MUST(cublasCreate(&cublas));
    MUST(cusolverDnCreate(&cusolver));
    MUST(cudaMalloc(&cublas_work, CUBLAS_BYTES));
    MUST(cublasSetWorkspace(cublas, cublas_work, CUBLAS_BYTES));
    MUST(cudaMalloc(&work, WORK_BYTES));
    MUST(cudaMalloc(&scales, MOST_MATRICES * sizeof(double)));
    MUST(cudaMalloc((void **)&status, MOST_MATRICES * sizeof *status));
    MUST(cudaMallocHost((void **)&pinned_status, MOST_MATRICES * sizeof *status));
}

static void copy(Batch to, Batch from) {
    MUST(cudaMemcpyAsync(to.data, from.data, from.bytes, cudaMemcpyDeviceToDevice, NULL));
}

static void check_status(int count) {
    MUST(
        cudaMemcpyAsync(pinned_status, status, (size_t)count * sizeof *status, cudaMemcpyDeviceToHost, NULL));
    MUST(cudaStreamSynchronize(NULL));
    int failures = 0;
    for (int i = 0; i < count; i++)
        failures |= pinned_status[i];
    must(failures, "a factorization");
}

void our_product(const OurProduct *p) {
    p->release(p->multiply(p->a, p->b));
}

/* Row-major: result [m, n] = alpha a [m, k] b [k, n] + beta result. */
void direct_product(const Problem *p) {
    long long m = p->m;
    long long n = p->n;
    if (p->count == 1)
        MUST(cublasGemmEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, p->n, p->m, p->k, SCALAR(p->alpha), p->b.data,
                          p->type, p->n, p->a.data, p->type, p->k, SCALAR(p->beta), p->result.data, p->type,
                          p->n, p->compute, CUBLAS_GEMM_DEFAULT));
    else
        MUST(cublasGemmStridedBatchedEx(cublas, CUBLAS_OP_N, CUBLAS_OP_N, p->n, p->m, p->k, SCALAR(p->alpha),
                                        p->b.data, p->type, p->n, p->k * n, p->a.data, p->type, p->k,
                                        m * p->k, SCALAR(p->beta), p->result.data, p->type, p->n, m * n,
                                        p->count, p->compute, CUBLAS_GEMM_DEFAULT));
}

/* The other triangle is left as the library leaves it. */
static void cholesky(const Problem *p, cublasFillMode_t triangle) {
    copy(p->result, p->a);
    if (p->count == 1)
        CUSOLVER(potrf, triangle, p->n, p->result.data, p->n, work, WORK_LENGTH, status);
    else
        CUSOLVER(potrfBatched, triangle, p->n, p->result.table, p->n, status, p->count);
    check_status(p->count);
}

void direct_cholesky_by_rows(const Problem *p) {
    cholesky(p, CUBLAS_FILL_MODE_UPPER);
}

void direct_cholesky_by_columns(const Problem *p) {
    cholesky(p, CUBLAS_FILL_MODE_LOWER);
}

/* For row-major lower factors a [n, n], and column-major b [n, k]. */
void direct_solve_by_columns(const Problem *p) {
    copy(p->result, p->b);
    if (p->count == 1)
        CUSOLVER(potrs, CUBLAS_FILL_MODE_UPPER, p->n, p->k, p->a.data, p->n, p->result.data, p->n, status);
    for (int pass = 0; pass < 2 && p->count > 1; pass++)
        CUBLAS(trsmBatched, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, pass == 0 ? CUBLAS_OP_T : CUBLAS_OP_N,
               CUBLAS_DIAG_NON_UNIT, p->n, p->k, SCALAR(1), p->a.table, p->n, p->result.table, p->n,
               p->count);
}

/* The same for row-major b [n, k]. */
void direct_solve_by_rows(const Problem *p) {
    copy(p->result, p->b);
    for (int pass = 0; pass < 2; pass++) {
        cublasOperation_t operation = pass == 0 ? CUBLAS_OP_N : CUBLAS_OP_T;
        if (p->count == 1)
            CUBLAS(trsm, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_UPPER, operation, CUBLAS_DIAG_NON_UNIT, p->k,
                   p->n, SCALAR(1), p->a.data, p->n, p->result.data, p->k);
        else
            CUBLAS(trsmBatched, CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_UPPER, operation, CUBLAS_DIAG_NON_UNIT,
                   p->k, p->n, SCALAR(1), p->a.table, p->n, p->result.table, p->k, p->count);
    }
}

/* For a [m, n] and b [m, k] that are column-major already. The solutions are the top rows of the result. */
void direct_lstsq(const Problem *p) {
    copy(p->factors, p->a);
    copy(p->result, p->b);
    if (p->count == 1) {
        CUSOLVER(geqrf, p->m, p->n, p->factors.data, p->m, scales, work, WORK_LENGTH, status);
        CUSOLVER(ormqr, CUBLAS_SIDE_LEFT, CUBLAS_OP_T, p->m, p->k, p->n, p->factors.data, p->m, scales,
                 p->result.data, p->m, work, WORK_LENGTH, status);
        CUBLAS(trsm, CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_UPPER, CUBLAS_OP_N, CUBLAS_DIAG_NON_UNIT, p->n, p->k,
               SCALAR(1), p->factors.data, p->m, p->result.data, p->m);
    } else {
        int refused = 0;
        CUBLAS(gelsBatched, CUBLAS_OP_N, p->m, p->n, p->k, p->factors.table, p->m, p->result.table, p->m,
               &refused, status, p->count);
        must(refused, "gelsBatched");
    }
    check_status(p->count);
}
