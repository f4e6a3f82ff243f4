/* Element-wise kernels: the formulas and the random fills. */
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/random.h"

/* Applies a formula to one array for each operand. */
typedef void FormulaLoop(void *const *arrays, const double *parameters, int64_t count);

/* The inner loops unroll, and the loads of results that the formula only writes fall away. */
#define DEFINE_LOOP(formula, Wide, results, operands)                                          \
    static void formula##_loop(void *const *arrays, const double *parameters, int64_t count) { \
        Wide p[MAX_PARAMETERS];                                                                \
        for (int k = 0; k < MAX_PARAMETERS; k++)                                               \
            p[k] = (Wide)parameters[k];                                                        \
        for (int64_t i = 0; i < count; i++) {                                                  \
            Wide x[operands];                                                                  \
            for (int k = 0; k < (operands); k++)                                               \
                x[k] = ((const Wide *)arrays[k])[i];                                           \
            formula(x, p);                                                                     \
            for (int k = 0; k < (results); k++)                                                \
                ((Wide *)arrays[k])[i] = x[k];                                                 \
        }                                                                                      \
    }

#define DEFINE_FLOAT_LOOPS(ID, name, results, operands) \
    DEFINE_LOOP(name##_f32, float, results, operands)   \
    DEFINE_LOOP(name##_f64, double, results, operands)
#define DEFINE_GENERAL_LOOPS(ID, name, results, operands) \
    DEFINE_LOOP(name##_u64, uint64_t, results, operands)  \
    DEFINE_FLOAT_LOOPS(ID, name, results, operands)
GENERAL_FORMULAS(DEFINE_GENERAL_LOOPS)
FLOAT_FORMULAS(DEFINE_FLOAT_LOOPS)

#define FLOAT_ENTRY(ID, name, results, operands) [FORMULA_##ID] = {name##_f32_loop, name##_f64_loop, NULL},
#define GENERAL_ENTRY(ID, name, results, operands) \
    [FORMULA_##ID] = {name##_f32_loop, name##_f64_loop, name##_u64_loop},
static const struct {
    FormulaLoop *f32, *f64, *u64;
} loops[] = {GENERAL_FORMULAS(GENERAL_ENTRY) FLOAT_FORMULAS(FLOAT_ENTRY)};

static FormulaLoop *choose_loop(const KernelCall *call) {
    XDType wide = lane_wide(call->operand[0].dtype);
    if (wide == XM_U64)
        return loops[call->formula].u64;
    return wide == XM_F32 ? loops[call->formula].f32 : loops[call->formula].f64;
}

static void map_part(const KernelCall *call, int64_t begin, int64_t end) {
    FormulaLoop *loop = choose_loop(call);
    size_t operands = call->operand_count;
    RunBuffer buffers[MAX_OPERANDS];
    Run runs[MAX_OPERANDS];
    void *arrays[MAX_OPERANDS];
    for (int64_t index = begin; index < end;) {
        int64_t count = run_length(&call->operand[0], index, end);
        for (size_t k = 0; k < operands; k++) {
            runs[k] = (Run){&call->operand[k], operand_offset(&call->operand[k], index), count};
            arrays[k] = run_open(runs[k], &buffers[k]);
        }
        loop(arrays, call->parameter, count);
        for (size_t k = 0; k < operands; k++)
            run_close(runs[k], &buffers[k]);
        index += count;
    }
}

XStatus cpu_map(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[0]), (int64_t)call->operand_count, map_part);
    return XM_OK;
}

#define DEFINE_FILL(name, cost)                                                   \
    static void name##_part(const KernelCall *call, int64_t begin, int64_t end) { \
        const Operand *target = &call->operand[0];                                \
        for (int64_t i = begin; i < end; i++)                                     \
            store_f64(target->dtype, target->data, operand_offset(target, i),     \
                      name##_at(call->seed, i, call->parameter));                 \
    }                                                                             \
    XStatus cpu_##name(const KernelCall *call) {                                  \
        cpu_for(call, operand_count(&call->operand[0]), cost, name##_part);       \
        return XM_OK;                                                             \
    }

DEFINE_FILL(uniform, 32)
DEFINE_FILL(normal, 128)
