/* Element-wise kernels: the formulas and the random fills. */
#include "core/cuda/grid.cuh"
#include "core/random.h"

#define DEFINE_FORMULA(ID, name, result_count, operand_count)      \
    struct ID##_formula {                                          \
        static constexpr int results = result_count;               \
        static constexpr int operands = operand_count;             \
        static __device__ void apply(float *x, const float *p) {   \
            name##_f32(x, p);                                      \
        }                                                          \
        static __device__ void apply(double *x, const double *p) { \
            name##_f64(x, p);                                      \
        }                                                          \
    };
#define DEFINE_GENERAL_FORMULA(ID, name, result_count, operand_count)  \
    DEFINE_FORMULA(ID, name, result_count, operand_count)              \
    struct ID##_integer_formula : ID##_formula {                       \
        static __device__ void apply(uint64_t *x, const uint64_t *p) { \
            name##_u64(x, p);                                          \
        }                                                              \
    };
GENERAL_FORMULAS(DEFINE_GENERAL_FORMULA)
FLOAT_FORMULAS(DEFINE_FORMULA)

template <typename Formula, typename Wide> static __global__ void map_kernel(CALL_PARAMETER, int64_t count) {
    Wide p[MAX_PARAMETERS];
#pragma unroll
    for (int k = 0; k < MAX_PARAMETERS; k++)
        p[k] = static_cast<Wide>(call.parameter[k]);

    for (int64_t i = grid_thread(); i < count; i += grid_threads()) {
        int64_t offset[Formula::operands];
        Wide x[Formula::operands];
#pragma unroll
        for (int k = 0; k < Formula::operands; k++) {
            offset[k] = operand_offset(&call.operand[k], i);
            x[k] = call.operand[k].access & XM_READ ? load<Wide>(call.operand[k], offset[k]) : 0;
        }
        Formula::apply(x, p);
#pragma unroll
        for (int k = 0; k < Formula::results; k++)
            store(call.operand[k], offset[k], x[k]);
    }
}

using ElementKernel = void (*)(KernelCall, int64_t);

template <typename Formula> static ElementKernel float_kernel(XDType wide) {
    if (wide == XM_F32)
        return map_kernel<Formula, float>;
    return map_kernel<Formula, double>;
}

static ElementKernel choose_kernel(FormulaId formula, XDType wide) {
#define GENERAL_CASE(ID, name, results, operands)              \
    case FORMULA_##ID:                                         \
        if (wide == XM_U64)                                    \
            return map_kernel<ID##_integer_formula, uint64_t>; \
        return float_kernel<ID##_formula>(wide);
#define FLOAT_CASE(ID, name, results, operands) \
    case FORMULA_##ID:                          \
        return float_kernel<ID##_formula>(wide);
    switch (formula) {
        GENERAL_FORMULAS(GENERAL_CASE)
        FLOAT_FORMULAS(FLOAT_CASE)
    }
    return nullptr;
}

static XStatus over_elements(Queue queue, ElementKernel kernel, const KernelCall *call) {
    int64_t count = operand_count(&call->operand[0]);
    return launch(queue, kernel, count, BLOCK, *call, count);
}

XStatus cuda_map(Queue queue, const KernelCall *call) {
    return over_elements(queue, choose_kernel(call->formula, lane_wide(call->operand[0].dtype)), call);
}

#define DEFINE_FILL(name)                                                                       \
    static __global__ void name##_kernel(CALL_PARAMETER, int64_t count) {                       \
        const Operand &target = call.operand[0];                                                \
        for (int64_t i = grid_thread(); i < count; i += grid_threads())                         \
            store(target, operand_offset(&target, i), name##_at(call.seed, i, call.parameter)); \
    }                                                                                           \
    XStatus cuda_##name(Queue queue, const KernelCall *call) {                                  \
        return over_elements(queue, name##_kernel, call);                                       \
    }

DEFINE_FILL(uniform)
DEFINE_FILL(normal)
