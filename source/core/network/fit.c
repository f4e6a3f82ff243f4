/* Fitting a plan to its memory. The search finds a path and slices by an estimate, and compiling them tells
 * the true peak. While that is too high, the same path is sliced for less, and in the end its largest tensors
 * are cut. Then slices that are too thin are thickened, and last they are cut into as many as the user wants.
 */
#include <float.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "core/network/budget.h"
#include "core/network/fit.h"
#include "core/path/arrays.h"
#include "core/path/path.h"

static const double MOST_SLICES = 0x1p40;

/* Each try asks the search for a share of the last one's memory that lies between these. */
static const double NEXT_TRY = 0.75, LEAST_NEXT_TRY = 0.25;

/* Multiply-adds a second, which tell the search how much it is worth. A plan that may be run many times is
 * worth as much on a GPU as on the host. */
static const double HOST_SPEED = 3e10, GPU_SPEED = 6e12;

typedef struct {
    XEinsumPlan *plan;
    XTensor *const *operands;
    const XEinsumOptions *options;
    int64_t *given;   /* the parts that the user has asked for, */
    int64_t *lengths; /* and the lengths of the longest of those */
    double *cost;     /* for each label */
    size_t *starts;   /* and labels, for the search */
    int32_t *labels;
} Fitting;

/* ---- one choice ---- */

static double count_slices(const XEinsumPlan *plan) {
    double slices = 1;
    for (size_t label = 0; label < plan->network.label_count; label++)
        slices *= (double)plan->parts[label];
    return slices;
}

static bool is_uneven(const XEinsumPlan *plan, size_t label) {
    return plan->network.lengths[label] % plan->parts[label] != 0;
}

static int count_uneven(const XEinsumPlan *plan) {
    int count = 0;
    for (size_t label = 0; label < plan->network.label_count; label++)
        count += is_uneven(plan, label);
    return count;
}

/* Compiles the plan as it stands, and keeps the routine if its peak is at most `most` bytes. The peak is
 * infinite if there can be no routine. */
static XStatus try_slices(const Fitting *fitting, double most, double *peak) {
    XEinsumPlan *plan = fitting->plan;
    Tree tree;
    Routine routine = {0};
    XStatus status = tree_build(&tree, &plan->network, plan->steps, plan->parts, 0);
    tree_free(&tree);
    *peak = INFINITY;
    if (status != XM_OK || tree.largest > MOST_ELEMENTS || count_uneven(plan) > MOST_UNEVEN)
        return status;
    status = routine_compile(&routine, &plan->scheme, fitting->operands);
    if (status != XM_OK || (*peak = routine_peak(&routine, result_pool(fitting->operands[0]))) > most) {
        routine_free(&routine);
        return status;
    }
    routine_free(&plan->routine);
    plan->routine = routine;
    plan->device = tensor_device(fitting->operands[0]);
    plan->info.slices = routine.slices;
    plan->info.shared_multiply_adds = tree.shared_multiply_adds;
    plan->info.multiply_adds = routine.multiply_adds;
    plan->info.largest = tree.largest;
    plan->info.peak_bytes = *peak;
    return XM_OK;
}

static XStatus read_given_slices(const Fitting *fitting) {
    const Network *network = &fitting->plan->network;
    const XEinsumOptions *options = fitting->options;
    for (size_t label = 0; label < network->label_count; label++)
        fitting->given[label] = 1;
    for (const XSlicedLabel *sliced = options->sliced; sliced < options->sliced + options->sliced_count;
         sliced++) {
        int32_t label = network_find(network, sliced->label);
        if (label < 0)
            return fail(XM_ERR_ARGUMENT, "no operand has the sliced label %" PRId32, sliced->label);
        int64_t length = network->lengths[label];
        int64_t parts = sliced->parts != 0 ? sliced->parts : length + (length == 0);
        if (parts < 0 || parts > length + (length == 0))
            return fail(XM_ERR_ARGUMENT, "label %" PRId32 " of length %" PRId64 " has no %" PRId64 " parts",
                        sliced->label, length, parts);
        if (fitting->given[label] > 1)
            return fail(XM_ERR_ARGUMENT, "label %" PRId32 " is sliced twice", sliced->label);
        fitting->given[label] = parts;
    }
    for (size_t label = 0; label < network->label_count; label++) {
        fitting->lengths[label] = divided_up(network->lengths[label], fitting->given[label]);
        fitting->plan->parts[label] = fitting->given[label];
    }
    if (count_uneven(fitting->plan) > MOST_UNEVEN)
        return fail(XM_ERR_ARGUMENT, "more than %d of the sliced labels have uneven parts", MOST_UNEVEN);
    return count_slices(fitting->plan) <= MOST_SLICES
               ? XM_OK
               : fail(XM_ERR_ARGUMENT, "the sliced labels make more than 2^40 slices");
}

/* ---- the search ---- */

/* The search does not know of broadcasting, so it gets no axis of length 1. */
static void list_labels(const Network *network, size_t *starts, int32_t *labels) {
    size_t count = 0;
    for (size_t i = 0; i < network->operand_count; i++) {
        for (size_t axis = network->starts[i]; axis < network->starts[i + 1]; axis++)
            if (network->dims[axis] == network->lengths[network->labels[axis]])
                labels[count++] = network->labels[axis];
        starts[i + 1] = count;
    }
}

static XStatus fail_to_fit(const XEinsumPlan *plan, double peak) {
    bool is_widened = plan->network.dtype != network_work_dtype(&plan->network);
    return fail(XM_ERR_NO_MEMORY,
                "the network cannot fit in %zu bytes: in %.4g slices it still takes %.0f, with %stables and "
                "workspace",
                plan->scheme.budget, count_slices(plan), peak,
                is_widened ? "whole copies of the operands in f32, " : "");
}

/* The search knows only of elements. */
static XStatus fail_in_search(const XEinsumPlan *plan) {
    Cause cause = *noted_cause();
    return fail(XM_ERR_NO_MEMORY, "with %zu bytes free for it, %s", plan->scheme.budget, cause.text);
}

static void multiply_parts(XEinsumPlan *plan, size_t label, int64_t factor) {
    plan->parts[label] = lesser(plan->parts[label] * factor, plan->network.lengths[label]);
}

/* Takes over the steps and slices that the search finds, and its figures until the plan has better ones. */
static XStatus search(const Fitting *fitting, const PathNetwork *network, PathOptions *options) {
    XEinsumPlan *plan = fitting->plan;
    Path path;
    TRY(path_find(network, options, &path));
    memcpy(plan->steps, path.steps, path.step_count * sizeof *plan->steps);
    memcpy(plan->parts, fitting->given, network->label_count * sizeof *plan->parts);
    for (size_t i = 0; i < path.sliced_count; i++)
        multiply_parts(plan, (size_t)path.sliced[i], path.parts[i]);
    plan->info.slices = (int64_t)count_slices(plan);
    plan->info.multiply_adds = path.multiply_adds * (double)plan->info.slices / path.slices;
    plan->info.largest = path.largest;
    plan->info.peak_bytes = path.peak * (double)xm_dtype_size(network_work_dtype(&plan->network));
    options->budget = fmin(options->budget, path.peak);
    options->steps = plan->steps;
    options->step_count = path.step_count;
    path_free(&path);
    return XM_OK;
}

/* It leaves a peak over the budget where it finds nothing more to slice. */
static XStatus search_until_it_fits(const Fitting *fitting, const PathNetwork *network, double *peak) {
    XEinsumPlan *plan = fitting->plan;
    const XEinsumOptions *given = fitting->options;
    bool is_brief = plan->runs_once && !device_is_host(tensor_device(fitting->operands[0]));
    PathOptions options = {.steps = given->steps,
                           .step_count = given->step_count,
                           .most_slices = MOST_SLICES / count_slices(plan),
                           .most_uneven = MOST_UNEVEN - count_uneven(plan),
                           .traffic_weight = given->traffic_weight,
                           .effort = given->effort,
                           .speed = is_brief ? GPU_SPEED : HOST_SPEED,
                           .seed = given->seed};
    if (given->unsliced || network_is_empty(&plan->network)) {
        TRY(search(fitting, network, &options));
        return network_is_empty(&plan->network) ? XM_OK : try_slices(fitting, DBL_MAX, &(double){0});
    }
    double budget = (double)plan->scheme.budget;
    options.most_elements = MOST_ELEMENTS;
    options.budget = fmax(budget, 1) / (double)xm_dtype_size(network_work_dtype(&plan->network));
    do {
        XStatus status = search(fitting, network, &options);
        if (status == XM_ERR_NO_MEMORY)
            return *peak > 0 ? XM_OK : fail_in_search(plan);
        TRY(status);
        TRY(try_slices(fitting, budget, peak));
        options.budget *= fmax(fmin(NEXT_TRY, budget / *peak), LEAST_NEXT_TRY);
    } while (*peak > budget && options.budget >= 1);
    return XM_OK;
}

/* ---- thicker and thinner slices ---- */

static int64_t fewest_parts(const XEinsumPlan *plan, size_t label, int64_t length) {
    return is_uneven(plan, label) ? 2 : path_fewest_parts(length, count_uneven(plan) < MOST_UNEVEN);
}

/* In turns, since slices that are thick in every label make the fastest products. A label that cannot gain is
 * settled, by counting its parts as given. */
static XStatus thicken_slices(const Fitting *fitting) {
    XEinsumPlan *plan = fitting->plan;
    for (bool has_gained = true; has_gained;) {
        has_gained = false;
        for (size_t label = 0; label < plan->network.label_count; label++) {
            int64_t parts = plan->parts[label];
            if (parts == fitting->given[label])
                continue;
            double peak;
            int64_t ratio = divided_up(parts, fitting->given[label]);
            plan->parts[label] = fitting->given[label] * divided_up(ratio, fewest_parts(plan, label, ratio));
            TRY(try_slices(fitting, (double)plan->scheme.budget, &peak));
            if (peak <= (double)plan->scheme.budget)
                has_gained = true;
            else
                plan->parts[label] = fitting->given[label] = parts;
        }
    }
    return XM_OK;
}

/* The one that the dearest steps have, so that slicing it repeats the least work; or -1. */
static int32_t dearest_label(const Tree *tree, double *cost) {
    memset(cost, 0, tree->network->label_count * sizeof *cost);
    int32_t best = -1;
    for (const Vertex *factor = tree->vertex; factor < tree->vertex + tree_root(tree); factor++) {
        const Vertex *result = &tree->vertex[factor->parent];
        for (int i = 0; i < factor->rank; i++) {
            int32_t label = factor->label[i];
            cost[label] += result->multiply_adds * (result->varies ? (double)tree->slices : 1) /
                           (vertex_has(&tree->vertex[factor->sibling], label) ? 2 : 1);
            best = best < 0 || cost[label] > cost[best] ? label : best;
        }
    }
    return best;
}

typedef struct {
    double elements;
    int32_t longest; /* of its labels, or -1 */
} Bulk;

static Bulk larger_bulk(const Tree *tree, Bulk other, const int32_t *labels, size_t count) {
    Bulk own = {1, -1};
    for (const int32_t *label = labels; label < labels + count; label++) {
        own.elements *= (double)tree->label[*label].length;
        if (own.longest < 0 || tree->label[*label].length > tree->label[own.longest].length)
            own.longest = *label;
    }
    return own.elements > other.elements ? own : other;
}

/* The longest of the largest tensor, or -1. That may be an operand, which a step copies, sums or multiplies
 * out. */
static int32_t bulkiest_label(const Fitting *fitting, const Tree *tree) {
    const size_t *starts = fitting->starts;
    Bulk bulk = {1, -1};
    for (size_t i = 0; i < tree->count; i++)
        bulk = tree_is_leaf(tree, (int32_t)i)
                   ? larger_bulk(tree, bulk, fitting->labels + starts[i], starts[i + 1] - starts[i])
                   : larger_bulk(tree, bulk, tree->vertex[i].label, (size_t)tree->vertex[i].rank);
    return bulk.longest;
}

/* Until there are so many, and the peak that the plan has so far is within the budget. */
static XStatus add_slices(const Fitting *fitting, int64_t least, double peak) {
    XEinsumPlan *plan = fitting->plan;
    double most = fitting->options->unsliced ? DBL_MAX : (double)plan->scheme.budget;
    while (count_slices(plan) < (double)least || peak > most) {
        Tree tree;
        XStatus status = tree_build(&tree, &plan->network, plan->steps, plan->parts, 0);
        int32_t label = -1;
        if (status == XM_OK && tree.largest <= MOST_ELEMENTS)
            label = peak > most ? bulkiest_label(fitting, &tree) : dearest_label(&tree, fitting->cost);
        tree_free(&tree);
        TRY(status);
        if (label < 0)
            break;
        int64_t more =
            fewest_parts(plan, (size_t)label, divided_up(plan->network.lengths[label], plan->parts[label]));
        if (count_slices(plan) * (double)more > MOST_SLICES)
            break;
        multiply_parts(plan, (size_t)label, more);
        TRY(try_slices(fitting, most, &peak));
    }
    return peak <= most ? XM_OK : fail_to_fit(plan, peak);
}

/* ---- the whole ---- */

/* In the order of the digits of a slice's number. */
static void list_sliced(XEinsumPlan *plan) {
    const Network *network = &plan->network;
    for (int32_t i = -network->output_rank; i < (int32_t)network->label_count; i++) {
        int32_t label = i < 0 ? network->output[i + network->output_rank] : i;
        if (plan->parts[label] > 1 && (i < 0 || network_output_axis(network, label) < 0))
            plan->sliced[plan->info.sliced_count++] =
                (XSlicedLabel){network->names[label], plan->parts[label]};
    }
}

static XStatus fit(const Fitting *fitting) {
    XEinsumPlan *plan = fitting->plan;
    const Network *network = &plan->network;
    TRY(read_given_slices(fitting));
    list_labels(network, fitting->starts, fitting->labels);
    double peak = 0;
    TRY(search_until_it_fits(fitting,
                             &(PathNetwork){network->operand_count, fitting->starts, fitting->labels,
                                            network->label_count, fitting->lengths,
                                            (size_t)network->output_rank, network->output},
                             &peak));
    TRY(add_slices(fitting, 0, peak));
    if (plan->device) {
        TRY(thicken_slices(fitting));
        TRY(add_slices(fitting, fitting->options->least_slices, 0));
    } else if (network_is_empty(network)) {
        XShape shape = network_shape(network);
        size_t bytes = (size_t)dims_count(shape.rank, shape.dim) * xm_dtype_size(network->dtype);
        plan->info.peak_bytes = (double)pool_round(result_pool(fitting->operands[0]), bytes);
    }
    list_sliced(plan);
    return XM_OK;
}

XStatus plan_fit(XEinsumPlan *plan, XTensor *const *operands, const XEinsumOptions *options) {
    const Network *network = &plan->network;
    size_t count = network->operand_count;
    size_t axes = network->starts[count] + 1;
    plan->steps = calloc(count, sizeof *plan->steps);
    plan->parts = calloc(axes, sizeof *plan->parts);
    plan->sliced = calloc(axes, sizeof *plan->sliced);
    plan->strides = calloc(axes, sizeof *plan->strides);
    plan->info = (XEinsumInfo){plan->steps, count - 1, plan->sliced};
    plan->scheme =
        (Scheme){network, plan->steps, plan->parts,
                 options->memory > 0 ? options->memory : budget_for(network, operands), options->rescale};
    Fitting fitting = {plan, operands, options};
    Arrays arrays = {.has_failed = !plan->steps || !plan->parts || !plan->sliced || !plan->strides};
    ADD_ARRAY(&arrays, fitting.given, axes);
    ADD_ARRAY(&arrays, fitting.lengths, axes);
    ADD_ARRAY(&arrays, fitting.cost, axes);
    ADD_ARRAY(&arrays, fitting.starts, count + 1);
    ADD_ARRAY(&arrays, fitting.labels, axes);
    XStatus status = arrays.has_failed ? fail_records() : fit(&fitting);
    for (size_t i = 0; status == XM_OK && i < count; i++)
        memcpy(plan->strides + network->starts[i], tensor_strides(operands[i]),
               (size_t)operands[i]->rank * sizeof *plan->strides);
    arrays_free(&arrays);
    return status;
}
