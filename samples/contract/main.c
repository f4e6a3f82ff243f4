/* Contracts a tensor network in Jet's format, on one device or with its slices divided among processes. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "../transformer/complain.h"
#include "options.h"
#include "range.h"
#include "show.h"
#include "team.h"

/* A GPU takes weeks for this many multiply-adds, and a slice takes at least as long as so many. */
static const double HOPELESS_COST = 1e19, LEAST_SLICE_COST = 1e9;

/* Double precision is worth a moment, which so many multiply-adds take. It is needed where elements that
 * count may lie so many doublings down, and where the rounding errors of so many equal tensors may add up to
 * 1e-4. */
static const double CHEAP_COST = 1e9, WIDEST_SINGLE_SPREAD = 100;
enum { MOST_SINGLE_TENSORS = 1600 };

/* It finds the roughest of paths. */
static const double LEAST_EFFORT = 1e-6;

/* Slicing repeats work, so there are no more slices than make the processes' shares about equal. */
enum { SLICES_FOR_A_PROCESS = 4 };

typedef struct {
    Options options;
    Team team;
    Jet jet;
    int32_t open[XM_MAX_RANK];
    XSlicedLabel sliced[MOST_SLICED];
    XMem *pool;
    XTensor **operands;
    bool is_real;
    int64_t stripped; /* the exponent that the tensors have lost */
    Value value;
} Job;

/* ---- getting ready ---- */

static bool find_open_labels(Job *job) {
    XShape *shape = &job->value.shape;
    for (size_t i = 0; i < job->jet.label_count; i++) {
        const JetLabel *label = &job->jet.labels[i];
        if (label->uses > 1)
            continue;
        if (!job->options.open)
            return complain(
                "%s: only tensor %zu has the label %s, so the value is no single number; --open prints "
                "all of its elements",
                job->options.file, label->first_tensor, label->name);
        if (shape->rank == XM_MAX_RANK)
            return complain("%s: more than %d labels are open", job->options.file, XM_MAX_RANK);
        job->open[shape->rank] = (int32_t)i;
        shape->dim[shape->rank++] = label->length;
    }
    return true;
}

static bool find_sliced_labels(Job *job) {
    for (size_t i = 0; i < job->options.sliced_count; i++)
        if ((job->sliced[i].label = jet_find_label(&job->jet, job->options.sliced[i])) < 0)
            return complain("%s has no label \"%s\" to slice", job->options.file, job->options.sliced[i]);
    return true;
}

/* Without a limit, the processes that share a device share its memory. */
static bool open_pool(Job *job) {
    int gpus = job->options.cpu ? 0 : xm_gpu_count();
    int device = gpus > 0 ? job->team.local_rank % gpus : XM_CPU;
    size_t sharers = (size_t)(gpus > 0 ? (job->team.local_size + gpus - 1) / gpus : job->team.local_size);
    XDeviceInfo info;
    if (!ok(xm_device_info(device, &info)))
        return false;
    size_t limit = job->options.limit || sharers == 1 ? job->options.limit : info.free_bytes / (sharers + 1);
    if (job->team.rank == 0)
        printf("network  %zu tensors and %zu labels\ndevice   %s\n", job->jet.tensor_count,
               job->jet.label_count, info.name);
    return made(job->pool = xm_pool_new(device, XM_POOL_OPTIONS(.limit = limit)));
}

static bool make_operands(Job *job, bool is_double) {
    XDType dtype = job->is_real ? (is_double ? XM_F64 : XM_F32) : (is_double ? XM_C128 : XM_C64);
    for (size_t i = 0; i < job->jet.tensor_count; i++) {
        const JetTensor *tensor = &job->jet.tensors[i];
        XTensor *exact = xm_from_host(xm_pool(XM_CPU), XM_C128, tensor->shape, tensor->values);
        XTensor *real = job->is_real ? xm_real_part(exact) : NULL;
        if (!made(job->operands[i] = xm_cast(job->is_real ? real : exact, dtype)))
            return false;
        xm_release(real);
        xm_release(exact);
    }
    return true;
}

static bool flush_operands(const Job *job) {
    return xm_flush(job->operands, job->jet.tensor_count, job->pool) == XM_OK ||
           complain("the network's own tensors cannot fit: %s", xm_last_error());
}

/* ---- planning ---- */

static XEinsumPlan *plan_with(const Job *job, const XEinsumOptions *options) {
    XEinsumPlan *plan = xm_einsum_plan_labeled(job->jet.axes, job->open, job->value.shape.rank, job->operands,
                                               job->jet.tensor_count, options);
    if (!plan)
        complain("%s: %s", job->options.file, xm_last_error());
    return plan;
}

static size_t given_steps(const Job *job) {
    return job->options.search ? 0 : job->jet.step_count;
}

/* Whether it takes no more than half of any limit, with each operand rounded up. */
static bool fits_with_ease(const Job *job, const XEinsumInfo *info) {
    double bytes = info->peak_bytes;
    for (size_t i = 0; i < job->jet.tensor_count; i++)
        bytes += (double)job->jet.tensors[i].count * 2 * sizeof(double) + 512;
    return job->options.limit == 0 || 2 * bytes <= (double)job->options.limit;
}

/* By a rough plan, which is the same in every process. A real double costs no more than a complex single. */
static bool choose_precision(Job *job) {
    if (job->is_real)
        return job->options.is_double = true;
    XScope scope = xm_scope_begin();
    const XEinsumOptions *rough =
        XM_EINSUM_OPTIONS(.steps = job->jet.steps, .step_count = given_steps(job), .memory = SIZE_MAX,
                          .unsliced = true, .effort = LEAST_EFFORT);
    XEinsumPlan *plan = make_operands(job, true) ? plan_with(job, rough) : NULL;
    xm_scope_end(scope);
    if (!plan)
        return false;
    const XEinsumInfo *info = xm_einsum_plan_info(plan);
    size_t labels = (size_t)fmin(ceil(log2(info->largest + 1)), XM_MAX_RANK);
    job->options.is_double = (info->multiply_adds <= CHEAP_COST && fits_with_ease(job, info)) ||
                             job->jet.tensor_count > MOST_SINGLE_TENSORS ||
                             weights_spread(&job->jet, labels) > WIDEST_SINGLE_SPREAD;
    xm_einsum_plan_free(plan);
    return true;
}

static XEinsumPlan *find_plan(const Job *job) {
    const Options *options = &job->options;
    size_t given = given_steps(job);
    int64_t size = job->team.size;
    int64_t shares = (size & (size - 1)) == 0 ? size : size * SLICES_FOR_A_PROCESS;
    double start = seconds_now();
    XEinsumPlan *plan =
        plan_with(job, XM_EINSUM_OPTIONS(.steps = job->jet.steps, .step_count = given, .sliced = job->sliced,
                                         .sliced_count = options->sliced_count,
                                         .least_slices = options->slices ? options->slices : shares,
                                         .effort = options->effort, .seed = options->seed, .rescale = true));
    if (plan)
        show_plan(&job->jet, xm_einsum_plan_info(plan), given, seconds_now() - start);
    return plan;
}

/* Rank 0 finds a plan, and the others take its path and slices, whatever memory they have. */
static XEinsumPlan *share_plan(const Job *job) {
    XEinsumPlan *plan = job->team.rank == 0 ? find_plan(job) : NULL;
    if (job->team.rank == 0 && !plan)
        return NULL;
    XEinsumInfo info = plan ? *xm_einsum_plan_info(plan) : (XEinsumInfo){0};
    XSlicedLabel sliced[MOST_SLICED];
    XEinsumStep *steps = calloc(job->jet.tensor_count, sizeof *steps);
    if (!steps) {
        complain("there is no memory left for the path");
        xm_einsum_plan_free(plan);
        return NULL;
    }
    if (plan) {
        memcpy(steps, info.steps, info.step_count * sizeof *steps);
        memcpy(sliced, info.sliced, info.sliced_count * sizeof *sliced);
    }
    team_share(&info, sizeof info);
    team_share(steps, info.step_count * sizeof *steps);
    team_share(sliced, info.sliced_count * sizeof *sliced);
    if (!plan)
        plan = plan_with(job, XM_EINSUM_OPTIONS(.steps = steps, .step_count = info.step_count,
                                                .sliced = sliced, .sliced_count = info.sliced_count,
                                                .unsliced = true, .rescale = true));
    free(steps);
    return plan;
}

/* ---- contracting ---- */

/* The values of all processes get the largest exponent among those that are not zero. */
static void add_values(Value *value, int64_t exponent) {
    size_t count = 2 * value->count;
    double common = team_largest(largest_magnitude(value->parts, count) > 0 ? (double)exponent : -INFINITY);
    value->exponent = isinf(common) ? 0 : (int64_t)common;
    for (size_t i = 0; i < count; i++)
        value->parts[i] = scalbln(value->parts[i], exponent - value->exponent);
    team_sum(value->parts, count);
}

/* Each process takes a range of the slices, and the results add up to the value. */
static bool run_plan(Job *job, const XEinsumPlan *plan) {
    const XEinsumInfo *info = xm_einsum_plan_info(plan);
    double slices = (double)info->slices;
    if (fmax(info->multiply_adds, slices * LEAST_SLICE_COST) > HOPELESS_COST * job->team.size)
        return complain(
            "%s cannot fit: in this much memory it takes %.3g slices and %.3g multiply-adds, which is "
            "weeks or more; try a higher --limit, or --search",
            job->options.file, slices, info->multiply_adds);
    int64_t first = info->slices * job->team.rank / job->team.size;
    int64_t end = info->slices * (job->team.rank + 1) / job->team.size;
    Meter meter = {seconds_now(), seconds_now()};
    int64_t exponent = 0;
    XTensor *part = xm_einsum_run_scaled(plan, job->operands, job->jet.tensor_count, first, end,
                                         job->team.rank == 0 ? show_progress : NULL, &meter, &exponent);
    if (!made(part) || !ok(xm_flush(&part, 1, xm_pool(XM_CPU))))
        return false;
    Value *value = &job->value;
    value->count = (size_t)xm_element_count(part);
    free(value->parts);
    if (!(value->parts = calloc(value->count, 2 * sizeof(double))))
        return complain("there is no memory left for the value");
    if (!ok(xm_read(xm_cast(part, XM_C128), value->parts, value->count * 2 * sizeof(double))))
        return false;
    add_values(value, job->stripped + exponent);
    if (job->team.rank == 0)
        printf("time     %.4g s\n", seconds_now() - meter.start);
    return true;
}

static bool contract_once(Job *job) {
    bool is_double = job->options.is_double;
    if (job->team.rank == 0)
        printf("numbers  %s, in %s precision\n", job->is_real ? "real" : "complex",
               is_double ? "double" : "single");
    XScope scope = xm_scope_begin();
    XEinsumPlan *plan = make_operands(job, is_double) && flush_operands(job) ? share_plan(job) : NULL;
    bool succeeded = plan && (job->options.only_plan || run_plan(job, plan));
    job->value.digits = is_double ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG;
    xm_einsum_plan_free(plan);
    xm_scope_end(scope);
    return succeeded;
}

/* If the value lies far below what its tensors promise, its terms may have been lost on the way. */
static bool contract(Job *job) {
    const Value *value = &job->value;
    bool leads = job->team.rank == 0;
    if (!contract_once(job))
        return false;
    if (job->options.only_plan)
        return true;
    double largest = largest_magnitude(value->parts, 2 * value->count);
    double depth = log_expected_value(&job->jet) - log2(largest) - (double)(value->exponent - job->stripped);
    if (!job->options.is_double && (isinf(largest) || depth > WIDEST_SINGLE_SPREAD)) {
        if (leads)
            puts("again    since single precision may not have had the range for it");
        job->options.is_double = true;
        return contract(job);
    }
    if (isinf(largest))
        return complain("%s: a tensor on the way has elements too far apart for double precision",
                        job->options.file);
    for (int axis = 0; leads && axis < value->shape.rank; axis++)
        printf("%s %s%s", axis == 0 ? "open    " : "", job->jet.labels[job->open[axis]].name,
               axis + 1 == value->shape.rank ? "\n" : "");
    return !leads || show_value(value);
}

static bool run(Job *job) {
    if (!jet_read(&job->jet, job->options.file) || !find_open_labels(job) || !find_sliced_labels(job))
        return false;
    if (!(job->operands = calloc(job->jet.tensor_count, sizeof(XTensor *))))
        return complain("there is no memory left for the network");
    job->is_real = is_real(&job->jet);
    job->stripped = strip_exponents(&job->jet);
    bool is_chosen = job->options.is_single || job->options.is_double;
    return (is_chosen || choose_precision(job)) && open_pool(job) && contract(job);
}

int main(int count, char **arguments) {
    Job job = {.team = team_begin(&count, &arguments)};
    bool succeeded = options_read(&job.options, count, arguments) && (!job.options.file || run(&job));
    if (job.pool)
        xm_pool_free(job.pool);
    free(job.operands);
    free(job.value.parts);
    jet_free(&job.jet);
    return team_end(succeeded);
}
