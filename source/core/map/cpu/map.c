/* Feeds the host's formulas with runs of their operands. */

#include "core/cpu/convert.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/map/cpu/apply.h"
#include "core/map/kernel.h"

/* A row this short is not worth a run of its own, so runs go down the columns. */
enum { SHORT_ROW = 12 };

/* The axis along which the runs go. */
static int run_axis(const Layout *layout) {
    int last = layout->rank - 1;
    return last > 0 && layout->dim[last] <= SHORT_ROW && layout->dim[last - 1] > layout->dim[last] ? last - 1
                                                                                                   : last;
}

static bool is_array(const Operand *operand, int axis, XDType wide) {
    return operand->dtype == wide && operand->layout.stride[axis] == 1;
}

/* What all runs of a call have in common. */
typedef struct {
    const KernelCall *call;
    XDType wide;
    int axis;
    int64_t longest; /* the elements that fill a buffer */
    int64_t bytes[MAP_OPERANDS];
} Runs;

/* The run that begins at one offset of each operand. */
static void map_run(const Runs *runs, const int64_t *offsets, int64_t count) {
    const KernelCall *call = runs->call;
    _Alignas(64) RunBuffer buffers[MAP_OPERANDS];
    void *arrays[MAP_OPERANDS] = {NULL};
    for (size_t k = 0; k < call->operand_count; k++) {
        const Operand *operand = &call->operand[k];
        char *start = operand->data + offsets[k] * runs->bytes[k];
        bool direct = is_array(operand, runs->axis, runs->wide);
        arrays[k] = direct ? (void *)start : &buffers[k];
        if (!direct && k > 0)
            widen_array(runs->wide, arrays[k], operand->dtype, start, operand->layout.stride[runs->axis],
                        count);
    }
    const void *values = arrays[call->formula == FORMULA_COPY];
    if (call->formula != FORMULA_COPY)
        cpu_appliers[runs->wide](call->formula, arrays, call->parameter, count);
    const Operand *result = &call->operand[0];
    char *start = result->data + offsets[0] * runs->bytes[0];
    if (values != start)
        narrow_array(result->dtype, start, result->layout.stride[runs->axis], runs->wide, values, count);
}

/* `length` elements along the runs' axis from the index-th, in each of the columns after that axis. */
static void map_line(const Runs *runs, int64_t index, int64_t length) {
    const KernelCall *call = runs->call;
    int64_t columns = runs->axis < call->operand[0].layout.rank - 1 ? last_dim(&call->operand[0], 1) : 1;
    int64_t firsts[MAP_OPERANDS] = {0};
    int64_t offsets[MAP_OPERANDS] = {0};
    for (size_t k = 0; k < call->operand_count; k++)
        firsts[k] = offset_over(&call->operand[k].layout, runs->axis + 1, index);
    for (int64_t done = 0; done < length; done += runs->longest) {
        for (int64_t column = 0; column < columns; column++) {
            for (size_t k = 0; k < call->operand_count; k++)
                offsets[k] = firsts[k] + done * call->operand[k].layout.stride[runs->axis] +
                             column * last_stride(&call->operand[k], 1);
            map_run(runs, offsets, lesser(length - done, runs->longest));
        }
    }
}

/* The indices count the elements up to the runs' axis. */
static void map_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Layout *layout = &call->operand[0].layout;
    Runs runs = {call, map_wide(call), run_axis(layout)};
    runs.longest = (int64_t)(sizeof(RunBuffer) / xm_dtype_size(runs.wide));
    for (size_t k = 0; k < call->operand_count; k++)
        runs.bytes[k] = (int64_t)xm_dtype_size(call->operand[k].dtype);
    for (int64_t index = begin, length = 0; index < end; index += length) {
        length = lesser(layout->dim[runs.axis] - index % layout->dim[runs.axis], end - index);
        map_line(&runs, index, length);
    }
}

/* For operands that are whole arrays of the wide type. */
static void map_arrays(const KernelCall *call, int64_t begin, int64_t end) {
    XDType wide = call->operand[0].dtype;
    size_t skipped = begin == 0 ? 0 : (size_t)begin * xm_dtype_size(wide);
    void *arrays[MAP_OPERANDS] = {NULL};
    for (size_t k = 0; k < call->operand_count; k++)
        arrays[k] = call->operand[k].data + skipped;
    cpu_appliers[wide](call->formula, arrays, call->parameter, end - begin);
}

XStatus cpu_map(const KernelCall *call) {
    const Layout *layout = &call->operand[0].layout;
    bool arrays = layout->rank == 1;
    for (size_t k = 0; k < call->operand_count; k++)
        arrays &= is_array(&call->operand[k], 0, map_wide(call));
    int64_t cost = MAP_OPERANDS;
    if (arrays)
        cpu_for(call, layout->dim[0], cost, map_arrays);
    else
        cpu_for(call, count_over(layout, run_axis(layout) + 1), cost, map_part);
    return XM_OK;
}
