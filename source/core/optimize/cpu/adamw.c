#include "core/optimize/adamw.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"

#define DEFINE_UPDATE(w, Wide)                                                                        \
    VECTORIZED static void update_##w(void *const *arrays, const double *parameters, int64_t count) { \
        Wide p[MAX_PARAMETERS];                                                                       \
        for (int k = 0; k < MAX_PARAMETERS; k++)                                                      \
            p[k] = (Wide)parameters[k];                                                               \
        INDEPENDENT_TURNS for (int64_t i = 0; i < count; i++) {                                       \
            Wide x[ROLES];                                                                            \
            for (int role = 0; role < ROLES; role++)                                                  \
                x[role] = ((const Wide *)arrays[role])[i];                                            \
            adamw_##w(x, p);                                                                          \
            for (int role = 0; role < GRADIENT; role++)                                               \
                ((Wide *)arrays[role])[i] = x[role];                                                  \
        }                                                                                             \
    }

DEFINE_UPDATE(f32, float)
DEFINE_UPDATE(f64, double)

static void adamw_part(const KernelCall *call, int64_t begin, int64_t end) {
    RunBuffer buffers[ROLES];
    Run runs[ROLES];
    void *arrays[ROLES];
    for (int64_t index = begin, count = 0; index < end; index += count) {
        count = run_length(&call->operand[WEIGHT], index, end);
        for (int role = 0; role < ROLES; role++) {
            runs[role] = (Run){&call->operand[role], operand_offset(&call->operand[role], index), count};
            arrays[role] = run_open(runs[role], &buffers[role]);
        }
        (call->operand[WEIGHT].dtype == XM_F64 ? update_f64 : update_f32)(arrays, call->parameter, count);
        for (int role = 0; role < ROLES; role++)
            run_close(runs[role], &buffers[role]);
    }
}

XStatus cpu_adamw(const KernelCall *call) {
    cpu_for(call, operand_count(&call->operand[WEIGHT]), ROLES, adamw_part);
    return XM_OK;
}
