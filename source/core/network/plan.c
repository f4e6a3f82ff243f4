/* The calls of xmem/network.h. */
#include "core/network/fit.h"
#include "core/network/gradient.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/dense.h"
#include "mem/options.h"
#include "tensor/list.h"

/* ---- planning ---- */

/* A spec, or else the labels. */
typedef struct {
    bool is_spec;
    const char *spec;
    const int32_t *labels, *output;
    int output_rank;
} Labeling;

typedef enum { MANY_RUNS, ONE_RUN } Runs;

void xm_einsum_plan_free(XEinsumPlan *plan) {
    if (!plan)
        return;
    network_free(&plan->network);
    routine_free(&plan->routine);
    free(plan->steps);
    free(plan->parts);
    free(plan->sliced);
    free(plan->strides);
    free(plan);
}

static XStatus read_options(const XEinsumOptions *given, XEinsumOptions *options) {
    if (given)
        TRY(options_read_struct(given, options, sizeof *options, "XM_EINSUM_OPTIONS"));
    if ((options->step_count > 0 && !options->steps) || (options->sliced_count > 0 && !options->sliced))
        return fail(XM_ERR_ARGUMENT, "the steps or the sliced labels are NULL");
    if (!isfinite(options->effort) || options->effort < 0 || !isfinite(options->traffic_weight))
        return fail(XM_ERR_ARGUMENT, "the effort is %g and the traffic's weight %g", options->effort,
                    options->traffic_weight);
    return XM_OK;
}

static XStatus fill_plan(XEinsumPlan *plan, Labeling how, XTensor *const *operands, size_t count,
                         const XEinsumOptions *given) {
    XEinsumOptions options = {0};
    TRY(read_options(given, &options));
    TRY(how.is_spec
            ? network_from_spec(&plan->network, how.spec, operands, count)
            : network_from_labels(&plan->network, how.labels, how.output, how.output_rank, operands, count));
    return plan_fit(plan, operands, &options);
}

static XEinsumPlan *plan_new(Labeling how, XTensor *const *operands, size_t count,
                             const XEinsumOptions *options, Runs runs) {
    XEinsumPlan *plan = calloc(1, sizeof *plan);
    if (!plan) {
        (void)fail_records();
        return NULL;
    }
    plan->runs_once = runs == ONE_RUN;
    if (fill_plan(plan, how, operands, count, options) == XM_OK)
        return plan;
    xm_einsum_plan_free(plan);
    return NULL;
}

XEinsumPlan *xm_einsum_plan(const char *spec, XTensor *const *operands, size_t count,
                            const XEinsumOptions *options) {
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return REPORT_RESULT(plan_new((Labeling){true, spec}, operands, count, options, MANY_RUNS));
}

XEinsumPlan *xm_einsum_plan_labeled(const int32_t *labels, const int32_t *output, int output_rank,
                                    XTensor *const *operands, size_t count, const XEinsumOptions *options) {
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return REPORT_RESULT(
        plan_new((Labeling){false, NULL, labels, output, output_rank}, operands, count, options, MANY_RUNS));
}

const XEinsumInfo *xm_einsum_plan_info(const XEinsumPlan *plan) {
    return plan ? &plan->info : MISSING_RESULT();
}

/* ---- running ---- */

static bool routine_suits(const XEinsumPlan *plan, XTensor *const *operands) {
    const Network *network = &plan->network;
    for (size_t i = 0; i < network->operand_count; i++)
        if (memcmp(plan->strides + network->starts[i], tensor_strides(operands[i]),
                   (size_t)operands[i]->rank * sizeof *plan->strides) != 0)
            return false;
    return plan->device == tensor_device(operands[0]);
}

static XTensor *run_anew(const XEinsumPlan *plan, XTensor *const *operands, const SliceRange *range) {
    Routine routine;
    XStatus status = routine_compile(&routine, &plan->scheme, operands);
    XTensor *result = status == XM_OK ? routine_run(&routine, &plan->network, operands, range) : NULL;
    routine_free(&routine);
    return result;
}

static XStatus check_run(const XEinsumPlan *plan, XTensor *const *operands, size_t count,
                         const SliceRange *range) {
    TRY(network_check_operands(&plan->network, operands, count));
    if (range->first < 0 || range->first > range->end || range->end > plan->info.slices)
        return fail(XM_ERR_ARGUMENT,
                    "the plan has %" PRId64 " slices, and none from %" PRId64 " up to %" PRId64,
                    plan->info.slices, range->first, range->end);
    if (!plan->device && !network_is_empty(&plan->network))
        return fail(XM_ERR_NO_MEMORY, "the plan is unsliced, and has a tensor of %.3g elements",
                    plan->info.largest);
    return XM_OK;
}

/* For the public function `name`. */
static XTensor *run(const char *name, const XEinsumPlan *plan, XTensor *const *operands, size_t count,
                    const SliceRange *range) {
    TRY_OR_NULL(check_run(plan, operands, count, range));
    if (range->first == range->end || !plan->device) {
        XShape shape = network_shape(&plan->network);
        return tensor_zeros(result_pool(operands[0]), plan->network.dtype, shape.rank, shape.dim);
    }
    XTensor *result = routine_suits(plan, operands)
                          ? routine_run(&plan->routine, &plan->network, operands, range)
                          : run_anew(plan, operands, range);
    return record_contraction(result, name, &plan->scheme, operands, range);
}

XTensor *xm_einsum_run(const XEinsumPlan *plan, XTensor *const *operands, size_t count) {
    if (!plan)
        return MISSING_RESULT();
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return DELIVER(run(__func__, plan, operands, count, &(SliceRange){0, plan->info.slices}));
}

XTensor *xm_einsum_run_slices(const XEinsumPlan *plan, XTensor *const *operands, size_t count, int64_t first,
                              int64_t end, XProgress *progress, void *payload) {
    if (!plan)
        return MISSING_RESULT();
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return DELIVER(run(__func__, plan, operands, count, &(SliceRange){first, end, progress, payload}));
}

XTensor *xm_einsum_run_scaled(const XEinsumPlan *plan, XTensor *const *operands, size_t count, int64_t first,
                              int64_t end, XProgress *progress, void *payload, int64_t *exponent) {
    if (!plan)
        return MISSING_RESULT();
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    if (exponent)
        *exponent = 0;
    bool is_wide = plan->network.dtype == network_work_dtype(&plan->network);
    return DELIVER(run(__func__, plan, operands, count,
                       &(SliceRange){first, end, progress, payload, is_wide ? exponent : NULL}));
}

static XTensor *plan_and_run(const char *name, Labeling how, XTensor *const *operands, size_t count) {
    XEinsumPlan *plan = plan_new(how, operands, count, NULL, ONE_RUN);
    XTensor *result = plan ? run(name, plan, operands, count, &(SliceRange){0, plan->info.slices}) : NULL;
    xm_einsum_plan_free(plan);
    return result;
}

XTensor *xm_einsum_many(const char *spec, XTensor *const *operands, size_t count) {
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return DELIVER(plan_and_run(__func__, (Labeling){true, spec}, operands, count));
}

XTensor *xm_einsum_labeled(const int32_t *labels, const int32_t *output, int output_rank,
                           XTensor *const *operands, size_t count) {
    TRY_OR_NULL(CHECK_LIST(operands, count));
    MAKE_LIST_DENSE(operands, count, NULL);
    return DELIVER(
        plan_and_run(__func__, (Labeling){false, NULL, labels, output, output_rank}, operands, count));
}
