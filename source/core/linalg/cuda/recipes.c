/* cuBLASLt is column-major, so it sees each matrix transposed, and is asked for c' = b' a'. A handle of
 * cuBLAS serves as one of its own. */
#include "core/linalg/cuda/recipes.h"

#include <cublasLt.h>
#include <stdlib.h>

#include "core/linalg/cuda/types.h"
#include "core/linalg/kernels.h"

enum { C, A, B, BIAS, MATRICES = BIAS };
enum { SLOT_BITS = 7 };

typedef struct {
    uint64_t along, across;
    int64_t lead;
    uint32_t alignment;
    uint16_t type, operation;
} Matrix;

/* All that the choice of a kernel depends on. It has no padding, so it is compared as bytes. */
typedef struct {
    Matrix matrix[MATRICES];
    uint64_t workspace;
    uint32_t compute, epilogue;
} Problem;

/* The descriptors are plain memory, so they need no freeing. */
struct Recipe {
    Problem problem; /* zeros in a free slot */
    bool has_kernel;
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t layout[MATRICES];
    cublasLtMatmulAlgo_t kernel;
};

/* ---- stating the problem ---- */

static bool has_bias(const KernelCall *call) {
    return call->id == KERNEL_BIASED_PRODUCT;
}

/* No kernel gains by more than 16 bytes, so no more is told, and the choice does not follow the addresses. */
static uint32_t alignment_of(const Operand *operand) {
    return 1U << __builtin_ctzll((uintptr_t)operand->data | 16);
}

static Matrix matrix_of(const Operand *operand) {
    BlasMatrix form = blas_matrix(&operand->layout);
    return (Matrix){(uint64_t)last_dim(operand, form.transposed ? 2 : 1),
                    (uint64_t)last_dim(operand, form.transposed ? 1 : 2),
                    form.lead,
                    alignment_of(operand),
                    (uint16_t)cublas_type(operand->dtype),
                    (uint16_t)cublas_operation(form.transposed)};
}

static Problem problem_of(const KernelCall *call) {
    const Operand *operand = call->operand;
    Problem problem = {{matrix_of(&operand[C]), matrix_of(&operand[A]), matrix_of(&operand[B])},
                       workspace_bytes(call),
                       cublas_compute_type(call),
                       has_bias(call) ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT};
    if (has_bias(call) && alignment_of(&operand[BIAS]) < problem.matrix[C].alignment)
        problem.matrix[C].alignment = alignment_of(&operand[BIAS]);
    return problem;
}

static size_t slot_of(const Problem *problem) {
    uint64_t words[sizeof *problem / sizeof(uint64_t)];
    memcpy(words, problem, sizeof words);
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(words); i++)
        hash = (hash ^ hash >> 32 ^ words[i]) * 0x9E3779B97F4A7C15U;
    return hash >> (64 - SLOT_BITS);
}

/* ---- choosing a kernel ---- */

#define DESCRIBE(call) TRY(cublas_check(call, "describing a product to cuBLASLt"))
#define SET(kind, descriptor, name, value) \
    DESCRIBE(cublasLtMatmul##kind##SetAttribute(descriptor, CUBLASLT_MATMUL_##name, &(value), sizeof(value)))

static XStatus describe_operation(cublasLtMatmulDesc_t operation, const Problem *problem) {
    int32_t left = problem->matrix[A].operation;
    int32_t right = problem->matrix[B].operation;
    cudaDataType_t scalars = problem->compute == CUBLAS_COMPUTE_64F ? CUDA_R_64F : CUDA_R_32F;
    DESCRIBE(cublasLtMatmulDescInit(operation, problem->compute, scalars));
    SET(Desc, operation, DESC_TRANSA, right);
    SET(Desc, operation, DESC_TRANSB, left);
    SET(Desc, operation, DESC_EPILOGUE, problem->epilogue);
    return XM_OK;
}

static XStatus describe_wishes(cublasLtMatmulPreference_t wishes, const Problem *problem) {
    uint32_t partial_sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    DESCRIBE(cublasLtMatmulPreferenceInit(wishes));
    SET(Preference, wishes, PREF_REDUCTION_SCHEME_MASK, partial_sums);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_A_BYTES, problem->matrix[B].alignment);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_B_BYTES, problem->matrix[A].alignment);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_C_BYTES, problem->matrix[C].alignment);
    SET(Preference, wishes, PREF_MIN_ALIGNMENT_D_BYTES, problem->matrix[C].alignment);
    return XM_OK;
}

static XStatus point_at_bias(Recipe *recipe, uintptr_t address) {
    SET(Desc, &recipe->operation, DESC_BIAS_POINTER, address);
    return XM_OK;
}

/* Sets the workspace to what the chosen kernel needs. */
static XStatus choose_kernel(Handle *handle, Recipe *recipe, cublasLtMatmulPreference_t wishes,
                             uint64_t *workspace) {
    cublasLtMatrixLayoutOpaque_t *layout = recipe->layout;
    cublasLtMatmulHeuristicResult_t best = {0};
    int found = 0;
    SET(Preference, wishes, PREF_MAX_WORKSPACE_BYTES, *workspace);
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic((cublasLtHandle_t)handle->cublas, &recipe->operation, &layout[B],
                                       &layout[A], &layout[C], &layout[C], wishes, 1, &best, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED)
        TRY(cublas_check(status, "cublasLtMatmulAlgoGetHeuristic"));
    recipe->has_kernel = found > 0;
    recipe->kernel = best.algo;
    *workspace = best.workspaceSize;
    return XM_OK;
}

/* cuBLASLt takes the bias's alignment from its address, so it is shown one that has just the problem's. It
 * names some fast kernels only if it is offered far more workspace than they need. */
static XStatus write_recipe(Handle *handle, Recipe *recipe, const Problem *problem) {
    cublasLtMatrixLayoutOpaque_t *layout = recipe->layout;
    for (size_t i = 0; i < MATRICES; i++) {
        Matrix matrix = problem->matrix[i];
        DESCRIBE(cublasLtMatrixLayoutInit(&layout[i], matrix.type, matrix.along, matrix.across, matrix.lead));
    }
    cublasLtMatmulPreferenceOpaque_t wishes;
    TRY(describe_operation(&recipe->operation, problem));
    if (problem->epilogue == CUBLASLT_EPILOGUE_BIAS)
        TRY(point_at_bias(recipe, problem->matrix[C].alignment));
    TRY(describe_wishes(&wishes, problem));

    uint64_t workspace = MOST_WORKSPACE;
    TRY(choose_kernel(handle, recipe, &wishes, &workspace));
    if (workspace > problem->workspace)
        TRY(choose_kernel(handle, recipe, &wishes, &(uint64_t){problem->workspace}));
    recipe->problem = *problem;
    return XM_OK;
}

/* ---- the calls ---- */

XStatus recipe_find(Handle *handle, const KernelCall *call, Recipe **recipe) {
    if (!handle->recipes && !(handle->recipes = calloc(1U << SLOT_BITS, sizeof(Recipe))))
        return fail_records();
    Problem problem = problem_of(call);
    Recipe *slot = &handle->recipes[slot_of(&problem)];
    if (memcmp(&slot->problem, &problem, sizeof problem) != 0) {
        slot->problem = (Problem){0};
        TRY(write_recipe(handle, slot, &problem));
    }
    *recipe = slot->has_kernel ? slot : NULL;
    return XM_OK;
}

XStatus recipe_run(Handle *handle, Recipe *recipe, Queue queue, const KernelCall *call) {
    const Operand *operand = call->operand;
    cublasLtMatrixLayoutOpaque_t *layout = recipe->layout;
    BlasScalar alpha = blas_scalar(operand[C].dtype, call->parameter[PRODUCT_ALPHA]);
    BlasScalar beta = blas_scalar(operand[C].dtype, call->parameter[PRODUCT_BETA]);
    if (has_bias(call))
        TRY(point_at_bias(recipe, (uintptr_t)operand[BIAS].data));
    return cublas_check(cublasLtMatmul((cublasLtHandle_t)handle->cublas, &recipe->operation, &alpha,
                                       operand[B].data, &layout[B], operand[A].data, &layout[A], &beta,
                                       operand[C].data, &layout[C], operand[C].data, &layout[C],
                                       &recipe->kernel, workspace_start(call), workspace_bytes(call),
                                       queue.handle),
                        "cublasLtMatmul");
}
