/* A stage reduces one axis. The first takes the longest, and leaves its partial results so that all that is
 * still to be reduced forms one axis for the next. The stages follow from the layout and the kind of device
 * alone, and so does the order of summing. */
#include "core/reduce/stages.h"

#include "core/reduce/axes.h"
#include "core/sparse/reduce.h"

_Static_assert(sizeof(Reduction) <= MAX_PARAMETERS * sizeof(double), "it must fit the call's parameters");

/* ---- stretches ---- */

enum {
    HOST_TASK_BYTES = 1 << 19,
    HOST_BYTES_ABREAST = 4096, /* of neighbouring rows, which one task reduces side by side */
    GPU_BYTES_ABREAST = 256,
    GPU_TASKS = 2048, /* enough blocks to fill one */
    GPU_LEAST_TASK_BYTES = 1 << 15,
    GPU_MOST_TASK_BYTES = 1 << 17, /* which also keeps a thread's running sum in f32 short */
    MOST_STRETCHES = 65535,
    STRETCH_UNIT = 64 /* so that all stretches of a row are aligned alike */
};

/* A row is cut where it would be more than two tasks' work. */
static int64_t choose_stretch(const XTensor *source, size_t term_bytes, const AxisList *rows, Axis along) {
    size_t length = (size_t)along.length;
    const Axis *inner = rows->count > 0 ? &rows->at[rows->count - 1] : NULL;
    bool side_by_side = inner && inner->stride[SOURCE] < along.stride[SOURCE];
    size_t task = HOST_TASK_BYTES;
    size_t abreast = HOST_BYTES_ABREAST;
    if (!device_is_host(tensor_device(source))) {
        size_t bytes = (size_t)axes_volume(rows) * length * term_bytes;
        task = clamp_size(bytes / GPU_TASKS, GPU_LEAST_TASK_BYTES, GPU_MOST_TASK_BYTES);
        if (side_by_side && task > GPU_LEAST_TASK_BYTES)
            task *= 2; /* as each leaves many partial results */
        abreast = GPU_BYTES_ABREAST;
    }
    size_t step_bytes = min_size((side_by_side ? (size_t)inner->length : 1) * term_bytes, abreast);
    size_t stretches = min_size(length / (task / step_bytes), MOST_STRETCHES);
    return (int64_t)(stretches <= 2 ? max_size(length, 1)
                                    : round_up(divide_up(length, stretches), STRETCH_UNIT));
}

/* ---- stages ---- */

typedef struct {
    Reduction how;
    XMem *pool;
    XTensor *result;
    const XTensor *source;
    AxisList kept, reduced;
} Stage;

static XDType partial_dtype(const Reduction *how) {
    return XM_VEC(XM_U64, partial_words(how->kind, how->scalar));
}

static XDType term_dtype(const Reduction *how) {
    return how->reads_partials ? partial_dtype(how) : how->scalar;
}

static Axis take_longest(AxisList *list) {
    if (list->count == 0)
        return (Axis){1, {0, 1}};
    int longest = 0;
    for (int i = 1; i < list->count; i++)
        longest = list->at[i].length >= list->at[longest].length ? i : longest;
    Axis axis = list->at[longest];
    list->at[longest] = list->at[--list->count];
    return axis;
}

/* Gives the axes row-major strides in one operand, from `stride` up, and returns the next. */
static int64_t lay_out(AxisList *list, int operand, int64_t stride) {
    for (int i = list->count - 1; i >= 0; i--) {
        list->at[i].stride[operand] = stride;
        stride *= list->at[i].length;
    }
    return stride;
}

/* The kept axes and the other reduced ones, as they lead to partial results [reduced, kept]. */
static void rows_of_partials(const Stage *stage, AxisList *rows) {
    AxisList others = stage->reduced;
    *rows = stage->kept;
    lay_out(&others, RESULT, lay_out(rows, RESULT, 1));
    for (int i = 0; i < others.count; i++)
        axes_append(rows, others.at[i]);
    axes_sort(rows);
}

static XStatus launch_stage(const Stage *stage, XTensor *into, const AxisList *rows, Axis along,
                            int64_t stretches) {
    const Reduction *how = &stage->how;
    Call call;
    call_begin(&call, KERNEL_REDUCE);
    memcpy(call.kernel.parameter, how, sizeof *how);
    call_rows(&call, into, how->writes_partials ? partial_dtype(how) : reduced_scalar(how), rows,
              (Axis){stretches, {axes_volume(rows)}});
    call_rows(&call, stage->source, term_dtype(how), rows, along);
    return call_run(&call);
}

static XStatus run_stages(Stage *stage) {
    Reduction *how = &stage->how;
    Axis along = take_longest(&stage->reduced);
    AxisList rows;
    rows_of_partials(stage, &rows);
    how->stretch = choose_stretch(stage->source, xm_dtype_size(term_dtype(how)), &rows, along);
    int64_t stretches = along.length > 0 ? (along.length - 1) / how->stretch + 1 : 1;
    int64_t left = stretches * axes_volume(&stage->reduced);
    how->writes_partials = left > 1;
    if (!how->writes_partials)
        return launch_stage(stage, stage->result, &stage->kept, along, 1);

    int64_t results = lay_out(&stage->kept, SOURCE, 1);
    XTensor *partials = tensor_scratch(stage->pool, partial_dtype(how), 2, (int64_t[]){left, results});
    if (!partials)
        return noted_cause()->status;
    XStatus status = launch_stage(stage, partials, &rows, along, stretches);
    if (status == XM_OK) {
        how->reads_partials = true;
        stage->source = partials;
        stage->reduced.count = 1;
        stage->reduced.at[0] = (Axis){left, {0, results}};
        status = run_stages(stage);
    }
    xm_release(partials);
    return status;
}

/* ---- the first stage ---- */

/* False if a stage cannot walk the axes: there are too many, or a place would be counted along several. */
static bool separate_axes(Stage *stage, const XTensor *x, AxisMask mask) {
    int64_t parts = parts_of(x);
    bool is_empty = tensor_count(x) == 0;
    stage->source = x;
    stage->kept.count = stage->reduced.count = 0;
    for (int axis = 0; axis < x->rank; axis++)
        axes_append(mask_has(mask, axis) ? &stage->reduced : &stage->kept,
                    (Axis){tensor_dims(x)[axis], {0, is_empty ? 0 : tensor_strides(x)[axis] * parts}});
    axes_append(&stage->kept, (Axis){parts, {0, !is_empty}});
    lay_out(&stage->kept, RESULT, 1);
    axes_sort(&stage->kept);
    if (stage->how.kind == REDUCE_PLACE && stage->reduced.count > 1)
        return false;
    axes_sort(&stage->reduced);
    return stage->kept.count + (stage->reduced.count > 0 ? stage->reduced.count - 1 : 0) <= ROW_AXES;
}

/* A copy with the masked axes last, for which it changes the mask. */
static XTensor *copy_in_order(XMem *pool, const XTensor *x, AxisMask *mask) {
    Layout layout;
    tensor_layout(x, &layout);
    layout_masked_last(&layout, *mask);
    int first_masked = x->rank - __builtin_popcount(*mask);
    *mask = (AxisMask)(((uint64_t)1 << x->rank) - ((uint64_t)1 << first_masked));
    return copy_as_laid_out(pool, x, &layout);
}

static XStatus reduce_sparse(XTensor *result, const XTensor *x, AxisMask mask, Reduction how) {
    static const RowFold folds[] = {[REDUCE_SUM] = ROW_SUM,
                                    [REDUCE_VARIANCE] = ROW_VARIANCE,
                                    [REDUCE_EXTREME] = ROW_EXTREME,
                                    [REDUCE_PLACE] = ROW_PLACE};
    if (tensor_count(result) > 1 || (how.kind != REDUCE_SUM && how.kind != REDUCE_EXTREME))
        return sparse_reduce_into(result, x, mask, folds[how.kind], how.least, how.divisor);
    XTensor *values = sparse_values_and_zero(x);
    XStatus status = values ? reduce_into(result, values, 1, how) : noted_cause()->status;
    xm_release(values);
    return status;
}

XStatus reduce_into(XTensor *result, const XTensor *x, AxisMask mask, Reduction how) {
    if (tensor_is_sparse(x))
        return reduce_sparse(result, x, mask, how);
    Stage stage;
    stage.how = how;
    stage.pool = result_pool(result);
    stage.result = result;
    if (separate_axes(&stage, x, mask))
        return run_stages(&stage);
    XTensor *copy = copy_in_order(stage.pool, x, &mask);
    if (!copy)
        return noted_cause()->status;
    separate_axes(&stage, copy, mask);
    XStatus status = run_stages(&stage);
    xm_release(copy);
    return status;
}
