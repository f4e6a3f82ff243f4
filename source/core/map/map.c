#include "core/map/map.h"

#include "core/call.h"
#include "core/check.h"
#include "core/map/cpu/apply.h"
#include "core/wide.h"
#include "tensor/access.h"
#include "tensor/element.h"

/* ---- what a formula takes and gives ---- */

enum { INTEGERS = 1, FLOATS = 2, COMPLEX_NUMBERS = 4 };

#define DESCRIBE(ID, name, inputs, gives, takes) [FORMULA_##ID] = {inputs, gives, takes},
static const struct {
    int inputs;
    Gives gives;
    unsigned takes;
} formulas[] = {
    // clang-format off
    ANY_FORMULAS(DESCRIBE, INTEGERS | FLOATS | COMPLEX_NUMBERS)
    ORDERED_FORMULAS(DESCRIBE, INTEGERS | FLOATS)
    INEXACT_FORMULAS(DESCRIBE, FLOATS | COMPLEX_NUMBERS)
    REAL_FORMULAS(DESCRIBE, FLOATS)
    // clang-format on
};

static int input_count(const Map *map) {
    return formulas[map->formula].inputs;
}

/* The input that only chooses among values, or -1. */
static int condition_of(const Map *map) {
    return map->formula == FORMULA_WHERE ? 0 : map->formula == FORMULA_MASK ? 1 : -1;
}

static const XTensor *first_values(const Map *map) {
    return map->input[condition_of(map) == 0];
}

static XDType with_lane(XDType dtype, XDType lane) {
    return XM_VEC(lane, dtype_lane_count(dtype));
}

static XDType result_dtype(const Map *map) {
    if (map->formula == FORMULA_COPY || map->formula == FORMULA_CONSTANT)
        return map->dtype;
    XDType dtype = first_values(map)->dtype;
    Gives gives = formulas[map->formula].gives;
    return gives == GIVES_SAME
               ? dtype
               : with_lane(dtype, gives == GIVES_TRUTH ? XM_BOOL : lane_part(dtype_lane(dtype)));
}

/* ---- checks ---- */

bool dtype_holds(XDType dtype, double number) {
    XDType lane = dtype_lane(dtype);
    if (lane > XM_U64)
        return true;
    double limit = ldexp(1, (int)lane_value_bits(lane));
    return number == floor(number) && number < limit && number >= (lane_is_signed_integer(lane) ? -limit : 0);
}

static XStatus check_numbers(const Map *map, const XTensor *values) {
    for (int i = 0; i < MAX_NUMBERS; i++) {
        double number = map->number[i];
        if (number == 0 || dtype_holds(values->dtype, number))
            continue;
        bool bounds_nothing =
            map->formula == FORMULA_CLIP && number == floor(number) && (i == 0) == (number < 0);
        if (!bounds_nothing)
            return fail(XM_ERR_ARGUMENT, "%.17g is not among the values of %s", number,
                        tensor_text(values).text);
    }
    if (map->formula == FORMULA_CLIP && !(map->number[0] <= map->number[1]))
        return fail(XM_ERR_ARGUMENT, "[%g, %g] is not a range", map->number[0], map->number[1]);
    return XM_OK;
}

static XStatus check_dtype(const Map *map, const XTensor *values) {
    static const char *const names[] = {[INTEGERS | FLOATS] = "real numbers",
                                        [FLOATS] = "real floats",
                                        [FLOATS | COMPLEX_NUMBERS] = "floats or complex numbers"};
    XDType lane = dtype_lane(values->dtype);
    unsigned takes = formulas[map->formula].takes;
    if (!(takes & (lane_is_complex(lane) ? COMPLEX_NUMBERS : lane_is_float(lane) ? FLOATS : INTEGERS)))
        return fail(XM_ERR_UNSUPPORTED, "it takes %s, not %s", names[takes], tensor_text(values).text);
    if (map->formula != FORMULA_COPY)
        return XM_OK;
    TRY(dtype_check(map->dtype));
    if (dtype_lane_count(map->dtype) != dtype_lane_count(values->dtype))
        return fail(XM_ERR_ARGUMENT, "the lanes differ: %s and %s", tensor_text(values).text,
                    dtype_text(map->dtype).text);
    return XM_OK;
}

static XStatus check_inputs(const Map *map) {
    const XTensor *values = first_values(map);
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        if (input->dtype != values->dtype || tensor_place(input) != tensor_place(values))
            TRY(i == condition_of(map) ? check_same_device(values, input) : check_alike(values, input));
    }
    const XTensor *condition = condition_of(map) < 0 ? NULL : map->input[condition_of(map)];
    if (condition && condition->dtype != with_lane(values->dtype, XM_BOOL))
        return fail_pair(XM_ERR_ARGUMENT, "a condition is booleans, with as many lanes as the values",
                         condition, values);
    TRY(check_dtype(map, values));
    return map->number[0] != 0 || map->number[1] != 0 ? check_numbers(map, values) : XM_OK;
}

/* Shapes that broadcast in pairs do so together. */
static XStatus result_shape(const Map *map, XShape *shape) {
    shape->rank = 0;
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        XShape joined;
        for (int earlier = 0; earlier < i; earlier++) {
            const XTensor *other = map->input[earlier];
            if (!broadcast_dims(other->rank, tensor_dims(other), input->rank, tensor_dims(input), &joined))
                return fail_pair(XM_ERR_SHAPE, "the shapes do not broadcast", other, input);
        }
        broadcast_dims(shape->rank, shape->dim, input->rank, tensor_dims(input), &joined);
        *shape = joined;
    }
    return XM_OK;
}

static XStatus check_destination(const XTensor *dst, const Map *map) {
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        Layout layout;
        tensor_layout(input, &layout);
        TRY(check_same_device(dst, input));
        if (!layout_broadcast(&layout, dst->rank, tensor_dims(dst)))
            return fail_pair(XM_ERR_SHAPE, "an input does not broadcast to the destination", input, dst);
    }
    if (dst->dtype != result_dtype(map))
        return fail(XM_ERR_ARGUMENT, "the dtypes differ: %s gives %s, and the destination is %s",
                    tensor_text(first_values(map)).text, dtype_text(result_dtype(map)).text,
                    tensor_text(dst).text);
    return tensor_check_writable(dst);
}

/* ---- the kernel's call ---- */

static void begin_map(Call *call, const Map *map) {
    call_begin(call, KERNEL_MAP);
    call->kernel.formula = map->formula;
    memcpy(call->kernel.parameter, map->number, sizeof map->number);
}

/* Makes the operands run along the destination's memory. */
static void follow_destination(KernelCall *kernel) {
    const Layout *dst = &kernel->operand[0].layout;
    for (int sorted = 1; sorted < dst->rank; sorted++)
        for (int axis = sorted; axis > 0 && dst->stride[axis - 1] < dst->stride[axis]; axis--)
            for (size_t k = 0; k < kernel->operand_count; k++)
                layout_swap_axes(&kernel->operand[k].layout, axis - 1, axis);
}

/* For dense inputs, each of which is the destination or lies apart from it. */
static XStatus run_strided(XTensor *dst, const Map *map) {
    Call call;
    begin_map(&call, map);
    call_operand(&call, dst, XM_WRITE);
    for (int i = 0; i < input_count(map); i++)
        layout_broadcast(call_operand(&call, map->input[i], XM_READ), dst->rank, tensor_dims(dst));
    follow_destination(&call.kernel);
    TRY(call_flatten_lanes(&call));
    return call_run(&call);
}

/* Whether all inputs are dense and row-major, with the dimensions of the first. */
static bool are_flat(const Map *map) {
    const XTensor *first = map->input[0];
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        if (!input->row_major || tensor_is_sparse(input) ||
            (i > 0 && !has_dims(input, first->rank, tensor_dims(first))))
            return false;
    }
    return true;
}

/* Most small operations on the host can be done without a kernel call, which would cost more than they do. */
static bool is_trifle(const XTensor *result, const Map *map, int64_t count) {
    enum { FEW = 256 };
    XDType dtype = result->dtype;
    return count <= FEW && dtype <= XM_C128 && dtype == wide_of(dtype) && dtype == map->input[0]->dtype &&
           map->formula != FORMULA_MASK && device_is_host(tensor_device(result));
}

/* Kept apart, since the compiler takes what lies behind so many conditions for rare, and not worth speed. */
__attribute__((noinline)) static bool ran_at_once(XTensor *result, const Map *map, int64_t count) {
    const XTensor *operands[] = {result, map->input[0], map->input[input_count(map) - 1]};
    void *arrays[MAX_OPERANDS] = {NULL};
    if (!gate_enter_idle(operands, COUNT_OF(operands), arrays))
        return false;
    cpu_appliers[result->dtype](map->formula, arrays, map->number, count);
    ledger_unlock();
    return true;
}

/* For flat inputs and a new result. */
static XStatus run_flat(XTensor *result, const Map *map) {
    int64_t count = tensor_count(result);
    if (count == 0 || (is_trifle(result, map, count) && ran_at_once(result, map, count)))
        return XM_OK;
    Call call;
    begin_map(&call, map);
    call_vector(&call, result, XM_WRITE, count);
    for (int i = 0; i < input_count(map); i++)
        call_vector(&call, map->input[i], XM_READ, count);
    return call_run(&call);
}

/* ---- inputs that cannot be read where they lie ---- */

static bool is_same_view(const XTensor *a, const XTensor *b) {
    return storage_root(a->storage) == storage_root(b->storage) && tensor_start(a) == tensor_start(b) &&
           a->rank == b->rank && memcmp(a->axes, b->axes, 2 * (size_t)a->rank * sizeof *a->axes) == 0;
}

/* Whether reading it in row-major order would use a sliver of each cache line, and so cost more than a copy
 * by tiles. */
static bool runs_across_memory(const XTensor *input) {
    enum { LARGE = 1 << 16, SECTOR_BYTES = 32 };
    int64_t last = 0;
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < input->rank; axis++) {
        if (tensor_dims(input)[axis] > 1 && tensor_strides(input)[axis] > 0) {
            last = tensor_strides(input)[axis];
            least = lesser(least, last);
        }
    }
    return last > least && last * input->element_bytes >= SECTOR_BYTES && tensor_count(input) >= LARGE;
}

/* A destination that is `fresh` has no values yet, and can stand in for one input on the way. */
static XStatus run(XTensor *dst, const Map *asked, bool fresh) {
    if (tensor_count(dst) == 0)
        return XM_OK;
    Map map = *asked;
    XTensor *temporaries[MAX_INPUTS] = {NULL};
    XStatus status = XM_OK;
    for (int i = 0; i < input_count(&map) && status == XM_OK; i++) {
        const XTensor *input = map.input[i];
        if (tensor_is_sparse(input)) {
            map.input[i] = temporaries[i] = tensor_to_dense(input);
        } else if (fresh && input->dtype == dst->dtype && tensor_count(input) == tensor_count(dst) &&
                   runs_across_memory(input)) {
            status = tensor_copy_within(dst, input);
            map.input[i] = dst;
            fresh = false;
        } else if (!is_same_view(dst, input) && may_overlap(dst, input)) {
            map.input[i] = temporaries[i] = tensor_copy(input, tensor_scratch);
        }
        if (!map.input[i])
            status = noted_cause()->status;
    }
    if (status == XM_OK)
        status = run_strided(dst, &map);
    for (int i = 0; i < MAX_INPUTS; i++)
        xm_release(temporaries[i]);
    return status;
}

/* ---- sparse results ---- */

static bool stays_sparse(const Map *map) {
    return (map->formula == FORMULA_SCALE || map->formula == FORMULA_COPY) && tensor_is_sparse(map->input[0]);
}

/* Applies a formula to the values, or else the keys, of sparse tensors with as many entries. */
static XStatus run_on_entries(XTensor *dst, const Map *map, bool keys) {
    Call call;
    begin_map(&call, map);
    int64_t entries = dst->storage->entries;
    call_vector(&call, dst, XM_READ_WRITE, entries);
    call_vector(&call, map->input[0], XM_READ, entries);
    for (size_t k = 0; k < 2 && keys; k++) {
        Operand *operand = &call.kernel.operand[k];
        operand->entries = -1;
        operand->dtype = XM_I64;
        operand->layout.dim[0] = entries;
    }
    return entries > 0 ? call_run(&call) : XM_OK;
}

static XTensor *map_entries(const Map *map) {
    const XTensor *x = map->input[0];
    XTensor *stored =
        tensor_new_sparse(result_pool(x), result_dtype(map), x->rank, tensor_dims(x), x->storage->entries);
    if (!stored)
        return NULL;
    Layout layout;
    tensor_layout(x, &layout);
    XTensor *result = NULL;
    if (run_on_entries(stored, &(Map){FORMULA_COPY, {x}}, true) == XM_OK &&
        run_on_entries(stored, map, false) == XM_OK)
        result = tensor_view(stored, &layout);
    xm_release(stored);
    return result;
}

/* ---- the two forms ---- */

XTensor *map_new(const Map *map) {
    const XTensor *first = map->input[0];
    TRY_OR_NULL(check_inputs(map));
    if (__builtin_expect(are_flat(map), true)) {
        XDType dtype = result_dtype(map);
        XMem *pool = result_pool(first);
        XTensor *result = dtype == first->dtype ? tensor_new_like(pool, first)
                                                : tensor_new(pool, dtype, first->rank, tensor_dims(first));
        return result ? tensor_if_ok(result, run_flat(result, map)) : NULL;
    }
    if (stays_sparse(map))
        return map_entries(map);
    XShape shape;
    TRY_OR_NULL(result_shape(map, &shape));
    XTensor *result = tensor_new(result_pool(first), result_dtype(map), shape.rank, shape.dim);
    return result ? tensor_if_ok(result, run(result, map, true)) : NULL;
}

XStatus map_into(XTensor *dst, const Map *map) {
    TRY(input_count(map) > 0 ? check_inputs(map) : check_numbers(map, dst));
    TRY(check_destination(dst, map));
    if (stays_sparse(map) && is_same_view(dst, map->input[0]))
        return run_on_entries(dst, map, false);
    TRY(check_dense(dst));
    return run(dst, map, false);
}
