#include "core/layers/logits.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/cpu/vector.h"

enum { EXP_COST = 16 };

/* The next run of a row, which is empty past its end. */
static Run run_at(const KernelCall *call, int64_t row, int64_t column) {
    const Operand *logits = &call->operand[LOGITS];
    return (Run){logits, row * logits->layout.stride[0] + column, lesser(RUN, last_dim(logits, 1) - column)};
}

#define EACH_RUN(run, call, row) \
    for (int64_t column = 0; ((run) = run_at(call, row, column)).count > 0; column += RUN)

/* Each position in a run keeps its own greatest number and total, so that the loops are plain ones. The
 * log-sum-exp is subtracted in two pieces, since Real cannot hold it. */
#define DEFINE_ROWS(w, Real, EXP)                                                 \
    VECTORIZED static double log_total_##w(const KernelCall *call, int64_t row) { \
        int64_t used = run_at(call, row, 0).count;                                \
        RunBuffer buffer;                                                         \
        Run run;                                                                  \
        Real greatest[RUN];                                                       \
        double totals[RUN];                                                       \
        for (int64_t i = 0; i < used; i++) {                                      \
            greatest[i] = -INFINITY;                                              \
            totals[i] = 0;                                                        \
        }                                                                         \
        EACH_RUN(run, call, row) {                                                \
            const Real *x = run_open(run, &buffer);                               \
            for (int64_t i = 0; i < run.count; i++)                               \
                greatest[i] = x[i] > greatest[i] ? x[i] : greatest[i];            \
        }                                                                         \
        Real most = -INFINITY;                                                    \
        for (int64_t i = 0; i < used; i++)                                        \
            most = greatest[i] > most ? greatest[i] : most;                       \
        most = most == -INFINITY ? 0 : most;                                      \
        EACH_RUN(run, call, row) {                                                \
            const Real *x = run_open(run, &buffer);                               \
            for (int64_t i = 0; i < run.count; i++)                               \
                totals[i] += EXP(x[i] - most);                                    \
        }                                                                         \
        double total = 0;                                                         \
        for (int64_t i = 0; i < used; i++)                                        \
            total += totals[i];                                                   \
        return most + log(total);                                                 \
    }                                                                             \
    VECTORIZED static void gradient_##w(const KernelCall *call, int64_t row) {    \
        double log_total = *row_number(call, LOG_TOTALS, row);                    \
        Real high = (Real)log_total;                                              \
        Real low = (Real)(log_total - high);                                      \
        Real given = (Real)loss_gradient(call, row);                              \
        int64_t label = label_column(call, row);                                  \
        RunBuffer buffer;                                                         \
        Run run;                                                                  \
        EACH_RUN(run, call, row) {                                                \
            Real *x = run_open(run, &buffer);                                     \
            bool has_label = label >= column && label < column + run.count;       \
            double picked = has_label ? x[label - column] : 0;                    \
            for (int64_t i = 0; i < run.count; i++)                               \
                x[i] = given * EXP(x[i] - high - low);                            \
            if (has_label)                                                        \
                x[label - column] = (Real)(given * expm1(picked - log_total));    \
            run_close(run, &buffer);                                              \
        }                                                                         \
    }

DEFINE_ROWS(f32, float, expf)
DEFINE_ROWS(f64, double, exp)

static void survey_rows(const KernelCall *call, int64_t begin, int64_t end) {
    bool is_f64 = call->operand[LOGITS].dtype == XM_F64;
    for (int64_t row = begin; row < end; row++)
        finish_survey(call, row, (is_f64 ? log_total_f64 : log_total_f32)(call, row));
}

static void gradient_rows(const KernelCall *call, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++)
        (call->operand[LOGITS].dtype == XM_F64 ? gradient_f64 : gradient_f32)(call, row);
}

XStatus cpu_survey_logits(const KernelCall *call) {
    const Operand *logits = &call->operand[LOGITS];
    cpu_for(call, last_dim(logits, 2), EXP_COST * last_dim(logits, 1), survey_rows);
    for (int64_t row = 0; call->rule && row < last_dim(logits, 2); row++)
        if (!label_is_class(call, row))
            return cpu_mistake(call, label_mistake(call, row));
    return XM_OK;
}

XStatus cpu_logits_gradient(const KernelCall *call) {
    const Operand *logits = &call->operand[LOGITS];
    cpu_for(call, last_dim(logits, 2), EXP_COST * last_dim(logits, 1), gradient_rows);
    return XM_OK;
}
