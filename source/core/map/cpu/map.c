/* The formulas on the host: a loop for each formula and wide type, fed with runs of the operands. */
#include "core/cpu/vector.h"

#include "core/cpu/convert.h"
#include "core/cpu/kernels.h"
#include "core/cpu/run.h"
#include "core/map/arithmetic.h"

/* Applies a formula to one array for each operand. An input's may be the result's, but no others overlap. */
typedef void Apply(FormulaId formula, void *const *arrays, const double *numbers, int64_t count);

#define FORMULA_CASE(ID, name, inputs, gives, w)                                                         \
    case FORMULA_##ID:                                                                                   \
        INDEPENDENT_TURNS for (int64_t i = 0; i < count; i++) result[i] =                                \
            name##_##w((inputs) > 0 ? a[i] : p, (inputs) > 1 ? b[i] : p, (inputs) > 2 ? c[i] : p, p, q); \
        return;

#define DEFINE_APPLY(w, Wide, dtype, kind)                                                          \
    VECTORIZED static void apply_##w(FormulaId formula, void *const *arrays, const double *numbers, \
                                     int64_t count) {                                               \
        typedef Wide Element;                                                                       \
        Element *result = arrays[0];                                                                \
        const Element *a = arrays[1], *b = arrays[2], *c = arrays[3];                               \
        Element p = number_##w(numbers[0]), q = number_##w(numbers[1]);                             \
        switch (formula) { kind##_FORMULAS(FORMULA_CASE, w) default : return; }                     \
    }
WIDE_TYPES(DEFINE_APPLY)

#define APPLY_ENTRY(w, Wide, dtype, kind) [dtype] = apply_##w,
static Apply *const appliers[] = {WIDE_TYPES(APPLY_ENTRY)};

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

/* The run of at most RUN elements that begins at one address of each operand. */
static void map_run(const KernelCall *call, int axis, char *const *starts, int64_t count) {
    XDType wide = map_wide(call);
    _Alignas(64) RunBuffer buffers[MAX_OPERANDS];
    void *arrays[MAX_OPERANDS] = {NULL};
    for (size_t k = 0; k < call->operand_count; k++) {
        const Operand *operand = &call->operand[k];
        bool direct = is_array(operand, axis, wide);
        arrays[k] = direct ? (void *)starts[k] : &buffers[k];
        if (!direct && k > 0)
            widen_array(wide, arrays[k], operand->dtype, starts[k], operand->layout.stride[axis], count);
    }
    const void *values = arrays[call->formula == FORMULA_COPY];
    if (call->formula != FORMULA_COPY)
        appliers[wide](call->formula, arrays, call->parameter, count);
    const Operand *result = &call->operand[0];
    if (values != starts[0])
        narrow_array(result->dtype, starts[0], result->layout.stride[axis], wide, values, count);
}

/* The indices count the elements up to the runs' axis. */
static void map_part(const KernelCall *call, int64_t begin, int64_t end) {
    const Layout *layout = &call->operand[0].layout;
    int axis = run_axis(layout);
    int64_t columns = axis == layout->rank - 1 ? 1 : layout->dim[axis + 1];
    char *starts[MAX_OPERANDS];
    for (int64_t index = begin, count = 0; index < end; index += count) {
        count = lesser(lesser(layout->dim[axis] - index % layout->dim[axis], end - index), RUN);
        for (int64_t column = 0; column < columns; column++) {
            for (size_t k = 0; k < call->operand_count; k++) {
                const Operand *operand = &call->operand[k];
                int64_t offset =
                    offset_over(&operand->layout, axis + 1, index) + column * last_stride(operand, 1);
                starts[k] = operand->data + (size_t)offset * xm_dtype_size(operand->dtype);
            }
            map_run(call, axis, starts, count);
        }
    }
}

/* For operands that are whole arrays of the wide type. */
static void map_arrays(const KernelCall *call, int64_t begin, int64_t end) {
    XDType wide = call->operand[0].dtype;
    size_t skipped = begin == 0 ? 0 : (size_t)begin * xm_dtype_size(wide);
    void *arrays[MAX_OPERANDS] = {NULL};
    for (size_t k = 0; k < call->operand_count; k++)
        arrays[k] = call->operand[k].data + skipped;
    appliers[wide](call->formula, arrays, call->parameter, end - begin);
}

XStatus cpu_map(const KernelCall *call) {
    const Layout *layout = &call->operand[0].layout;
    bool arrays = layout->rank == 1;
    for (size_t k = 0; k < call->operand_count; k++)
        arrays &= is_array(&call->operand[k], 0, map_wide(call));
    int64_t cost = MAX_OPERANDS;
    if (arrays)
        cpu_for(call, layout->dim[0], cost, map_arrays);
    else
        cpu_for(call, count_over(layout, run_axis(layout) + 1), cost, map_part);
    return XM_OK;
}
