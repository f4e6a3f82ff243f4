/* The sparse kernels of independent steps. */
#include "core/cpu/kernels.h"
#include "core/sparse/steps.h"

enum { ADDITIONS_IN_A_STEP = 8 };

/* `restrict` tells the compiler that no step writes the call, whose fields can then stay in registers. */
#define DEFINE_STEPS(ID, name)                                                                       \
    __attribute__((flatten)) static void name##_part(const KernelCall *restrict call, int64_t begin, \
                                                     int64_t end) {                                  \
        Walk walk = walk_begin(call);                                                                \
        for (int64_t i = begin; i < end; i++)                                                        \
            name##_step(call, &walk, i);                                                             \
    }                                                                                                \
    XStatus cpu_##name(const KernelCall *call) {                                                     \
        int64_t items = KERNEL_##ID == KERNEL_MARK_MERGED ? WORD_MARKS : 1;                          \
        cpu_for(call, step_count(call), items *ADDITIONS_IN_A_STEP, name##_part);                    \
        return XM_OK;                                                                                \
    }
STEPWISE_KERNELS(DEFINE_STEPS)
