#include "core/layers/logits.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"

enum { EXP_COST = 16 };

static Run run_at(const KernelCall *call, int64_t row, int64_t column) {
    const Operand *logits = &call->operand[LOGITS];
    return (Run){logits, row * logits->layout.stride[0] + column, lesser(RUN, last_dim(logits, 1) - column)};
}

#define Real float
#define NAMED(name) name##_f32
#define EXP expf
#include "core/layers/cpu/logits.inc"

#define Real double
#define NAMED(name) name##_f64
#define EXP exp
#include "core/layers/cpu/logits.inc"

static void survey_rows(const KernelCall *call, int64_t begin, int64_t end) {
    bool is_f64 = call->operand[LOGITS].dtype == XM_F64;
    for (int64_t row = begin; row < end; row++) {
        double share = call->parameter[LOSS_SMOOTHING] > 0
                           ? (is_f64 ? share_of_mean_f64 : share_of_mean_f32)(call, row)
                           : 0;
        finish_survey(call, row, (is_f64 ? log_total_f64 : log_total_f32)(call, row), share);
    }
}

static void gradient_rows(const KernelCall *call, int64_t begin, int64_t end) {
    const Operand *logits = &call->operand[LOGITS];
    size_t bytes = xm_dtype_size(logits->dtype);
    for (int64_t row = begin; row < end; row++) {
        if (row_is_skipped(call, row))
            memset(logits->data + (size_t)(row * last_stride(logits, 2)) * bytes, 0,
                   (size_t)last_dim(logits, 1) * bytes);
        else
            (logits->dtype == XM_F64 ? gradient_f64 : gradient_f32)(call, row);
    }
}

XStatus cpu_survey_logits(const KernelCall *call) {
    const Operand *logits = &call->operand[LOGITS];
    cpu_for(call, last_dim(logits, 2), EXP_COST * last_dim(logits, 1), survey_rows);
    for (int64_t row = 0; call->rule && row < last_dim(logits, 2); row++)
        if (!label_is_valid(call, row))
            return cpu_defer_error(call, label_error(call, row));
    return XM_OK;
}

XStatus cpu_logits_gradient(const KernelCall *call) {
    const Operand *logits = &call->operand[LOGITS];
    cpu_for(call, last_dim(logits, 2), EXP_COST * last_dim(logits, 1), gradient_rows);
    return XM_OK;
}
