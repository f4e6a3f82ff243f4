#include "core/reduce/rows.h"

#include "core/reduce/axes.h"
#include "core/temporaries.h"

static int count_operands(const RowJob *job) {
    int count = SOURCE + 1;
    while (count < REDUCE_OPERANDS && job->operand[count].tensor)
        count++;
    return count;
}

/* The operand broadcast to x's axes, but for the last if it has an element per row. */
static void spread(const RowJob *job, int index, Layout *layout) {
    const XTensor *x = job->operand[SOURCE].tensor;
    tensor_layout(job->operand[index].tensor, layout);
    layout_broadcast(layout, x->rank - (job->operand[index].extent == PER_ROW), tensor_dims(x));
}

/* False if the rows have more axes than a kernel walks. */
static bool find_rows(const RowJob *job, AxisList *rows, Axis *along) {
    const XTensor *x = job->operand[SOURCE].tensor;
    int count = count_operands(job);
    int64_t parts = parts_of(x);
    Layout layout[REDUCE_OPERANDS];
    Axis components = {parts};
    for (int i = 0; i < count; i++) {
        spread(job, i, &layout[i]);
        components.stride[i] = 1;
    }
    rows->count = 0;
    for (int axis = 0; axis < x->rank; axis++) {
        Axis next = {tensor_dims(x)[axis]};
        for (int i = 0; i < count; i++)
            next.stride[i] = axis < layout[i].rank ? layout[i].stride[axis] * parts : 0;
        if (axis == job->axis)
            *along = next;
        else
            axes_append(rows, next);
    }
    axes_append(rows, components);
    if (!job->rule)
        axes_sort(rows);
    return rows->count <= ROW_AXES;
}

static XStatus launch_rows(const RowJob *job, const AxisList *rows, Axis along) {
    Call call;
    call_begin(&call, job->id);
    memcpy(call.kernel.parameter, job->parameter, sizeof job->parameter);
    call.kernel.seed = job->seed;
    for (int i = 0, count = count_operands(job); i < count; i++)
        call_rows(&call, job->operand[i].tensor, part_dtype(job->operand[i].tensor), rows, along);
    return job->rule ? call_run_checking(&call, job->rule) : call_run(&call);
}

static XStatus copy_operands(XMem *pool, RowJob *job, Temporaries *copies) {
    for (int i = SOURCE, count = count_operands(job); i < count; i++) {
        if (job->operand[i].extent == PER_COLUMN)
            continue;
        Layout layout;
        spread(job, i, &layout);
        job->operand[i].tensor =
            temporaries_keep(copies, copy_as_laid_out(pool, job->operand[i].tensor, &layout));
        if (!job->operand[i].tensor)
            return noted_cause()->status;
    }
    return XM_OK;
}

/* Row-major operands have at most three axes of rows. */
static XStatus launch_on_copies(XMem *pool, RowJob *job) {
    Temporaries copies = {0};
    XStatus status = copy_operands(pool, job, &copies);
    if (status == XM_OK) {
        AxisList rows;
        Axis along = {0};
        find_rows(job, &rows, &along);
        status = launch_rows(job, &rows, along);
    }
    temporaries_release(&copies);
    return status;
}

XTensor *run_rows(XMem *pool, RowJob job) {
    const XTensor *x = job.operand[SOURCE].tensor;
    XDType dtype = job.widens ? scalar_wide(x->dtype) : x->dtype;
    XTensor *result =
        tensor_new(pool, dtype, x->rank - (job.operand[RESULT].extent == PER_ROW), tensor_dims(x));
    if (!result || tensor_count(result) == 0)
        return result;
    job.operand[RESULT].tensor = result;
    AxisList rows;
    Axis along = {0};
    bool fits = find_rows(&job, &rows, &along);
    return tensor_if_ok(result, fits ? launch_rows(&job, &rows, along) : launch_on_copies(pool, &job));
}
