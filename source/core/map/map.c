#include "core/map/map.h"

#include "core/call.h"
#include "core/check.h"
#include "core/map/cpu/apply.h"
#include "core/map/entries.h"
#include "core/map/rules.h"
#include "core/temporaries.h"
#include "core/wide.h"
#include "tensor/access.h"
#include "tensor/element.h"

/* ---- the kernel's call ---- */

static void begin_map(Call *call, const Map *map) {
    call_begin(call, KERNEL_MAP);
    call->kernel.formula = map->formula;
    memcpy(call->kernel.parameter, map->number, sizeof map->number);
}

/* A number that is stored as it is passes through f32, and must not be rounded twice on its way. */
static void round_numbers_once(KernelCall *kernel) {
    XDType scalar = kernel->operand[0].dtype;
    bool stored = kernel->formula == FORMULA_CONSTANT || kernel->formula == FORMULA_MASK ||
                  kernel->formula == FORMULA_CLIP;
    if (stored && scalar_is_float(scalar) && scalar < XM_F32)
        for (int i = 0; i < MAX_NUMBERS; i++)
            kernel->parameter[i] = f32_rounded_to_odd(kernel->parameter[i]);
}

/* For dense inputs, each of which is the destination or lies apart from it. */
static XStatus run_strided(XTensor *dst, const Map *map) {
    Call call;
    begin_map(&call, map);
    call_operand(&call, dst, XM_WRITE);
    for (int i = 0; i < input_count(map); i++)
        layout_broadcast(call_operand(&call, map->input[i], XM_READ), dst->rank, tensor_dims(dst));
    call_follow_first(&call);
    TRY(call_flatten_components(&call));
    round_numbers_once(&call.kernel);
    return call_run(&call);
}

static bool is_flat(const XTensor *tensor) {
    return tensor->row_major && !tensor_is_sparse(tensor);
}

/* Whether the inputs are surely valid, dense and row-major, and the result is just like each of them. Small
 * operations are mostly of this kind, and the full checks would be a good part of their time. */
static bool is_usual(const Map *map) {
    const XTensor *a = map->input[0];
    const XTensor *b = map->input[input_count(map) - 1];
    bool plain = formulas[map->formula].gives == GIVES_SAME && map->formula != FORMULA_COPY &&
                 map->formula != FORMULA_CLIP && condition_of(map) < 0 && input_count(map) <= 2;
    bool valid = scalar_is_float(a->dtype) ||
                 (formulas[map->formula].takes == ALL_KINDS && !scalar_is_opaque(dtype_scalar(a->dtype)) &&
                  map->number[0] == 0 && map->number[1] == 0);
    return plain && valid && is_flat(a) && is_flat(b) && a->dtype == b->dtype &&
           tensor_device(a) == tensor_device(b) && has_dims(b, a->rank, tensor_dims(a));
}

/* Most small operations on the host can be done without a kernel call, which would cost more than they do. */
static bool is_tiny(const XTensor *result, int64_t count) {
    enum { FEW = 256 };
    return count <= FEW && result->dtype == wide_of(dtype_scalar(result->dtype)) &&
           device_is_host(tensor_device(result));
}

/* Kept apart, since the compiler takes what lies behind so many conditions for rare, and not worth speed. */
__attribute__((noinline)) static XStatus run_at_once(XTensor *result, const Map *map, int64_t count) {
    Use uses[3]; /* the rest of each is left unset, which is quicker */
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        uses[i].tensor = i == 0 ? result : map->input[i == 1 ? 0 : input_count(map) - 1];
        uses[i].access = i == 0 ? XM_WRITE : XM_READ;
    }
    TRY(uses_acquire_briefly(uses, COUNT_OF(uses)));
    void *arrays[MAP_OPERANDS] = {uses[0].data, uses[1].data, uses[2].data};
    cpu_appliers[result->dtype](map->formula, arrays, map->number, count);
    uses_release_briefly(uses, COUNT_OF(uses));
    return XM_OK;
}

static XStatus run_usual(XTensor *result, const Map *map) {
    int64_t count = tensor_count(result);
    if (count == 0)
        return XM_OK;
    if (is_tiny(result, count))
        return run_at_once(result, map, count);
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

bool is_spoilt_by_writing(const XTensor *input, const XTensor *dst) {
    return !(is_same_view(dst, input) && dst->element_bytes == input->element_bytes) &&
           may_overlap(dst, input);
}

static bool needs_copy(const XTensor *dst, const XTensor *input) {
    return tensor_is_sparse(input) || is_spoilt_by_writing(input, dst);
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
    Temporaries made;
    made.count = 0;
    XStatus status = XM_OK;
    for (int i = 0; i < MAX_INPUTS && map.input[i] && status == XM_OK; i++) {
        const XTensor *input = map.input[i];
        if (needs_copy(dst, input)) {
            map.input[i] = temporaries_keep(&made, scratch_dense_copy(result_pool(dst), input));
            status = map.input[i] ? XM_OK : noted_cause()->status;
        } else if (fresh && input->dtype == dst->dtype && tensor_count(input) == tensor_count(dst) &&
                   runs_across_memory(input)) {
            status = tensor_copy_within(dst, input);
            map.input[i] = dst;
            fresh = false;
        }
    }
    if (status == XM_OK)
        status = run_strided(dst, &map);
    temporaries_release(&made);
    return status;
}

/* ---- sums with a sparse term ---- */

static bool is_sparse_term(const XTensor *dst, const XTensor *term) {
    return tensor_is_sparse(term) && has_dims(term, dst->rank, tensor_dims(dst));
}

static XStatus assign_term(XTensor *dst, const XTensor *term) {
    if (is_sparse_term(dst, term))
        return sparse_assign(dst, term);
    return is_same_view(dst, term) ? XM_OK : run(dst, &(Map){FORMULA_COPY, {term}}, false);
}

/* Takes the other term first, and then only the entries of the sparse one. */
static XStatus sum_by_entries(XTensor *dst, const Map *map, bool fresh) {
    FormulaId formula = map->formula;
    const XTensor *a = map->input[0];
    const XTensor *b = map->input[1];
    double factor = formula == FORMULA_ADD_SCALED ? map->number[0] : formula == FORMULA_ADD ? 1 : -1;
    if (is_sparse_term(dst, b)) {
        TRY(assign_term(dst, a));
        return sparse_add_into(dst, b, factor);
    }
    if (factor == 1)
        TRY(assign_term(dst, b));
    else
        TRY(run(dst, &(Map){formula == FORMULA_SUBTRACT ? FORMULA_NEGATE : FORMULA_SCALE, {b}, {factor}},
                fresh));
    /* A boolean is its own negative, so a - b is b - a. */
    return sparse_add_into(dst, a, dtype_scalar(dst->dtype) == XM_BOOL && factor < 0 ? -1 : 1);
}

/* All memory is taken before the first step. */
static XStatus sum_in_steps(XTensor *dst, Map map, bool fresh) {
    int sparse_place = is_sparse_term(dst, map.input[1]) ? 1 : 0;
    const XTensor **other = &map.input[1 - sparse_place];
    XTensor *copy = NULL;
    if (!is_sparse_term(dst, *other) && needs_copy(dst, *other) &&
        !(*other = copy = scratch_dense_copy(result_pool(dst), *other)))
        return noted_cause()->status;
    SparseWrites writes;
    XStatus status = sparse_begin_writes(&writes, dst, map.input[sparse_place], *other);
    if (status == XM_OK) {
        status = sum_by_entries(dst, &map, fresh);
        sparse_end_writes(&writes);
    }
    xm_release(copy);
    return status;
}

static XStatus run_by_entries(XTensor *dst, const Map *map, bool fresh) {
    FormulaId formula = map->formula;
    const XTensor *a = map->input[0];
    const XTensor *b = map->input[1];
    bool is_sum = formula == FORMULA_ADD || formula == FORMULA_SUBTRACT || formula == FORMULA_ADD_SCALED;
    if (!is_sum || tensor_count(dst) == 0 || !(is_sparse_term(dst, a) || is_sparse_term(dst, b)))
        return run(dst, map, fresh);
    /* A sum into its own first term takes one step. */
    return is_same_view(dst, a) ? sum_by_entries(dst, map, fresh) : sum_in_steps(dst, *map, fresh);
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

/* ---- factors that f32 cannot hold, though it may hold the products ---- */

static bool needs_f64(const Map *map) {
    return factor_needs_f64(map->formula, map->number[0]) &&
           wide_of(scalar_part(dtype_scalar(map->input[0]->dtype))) == XM_F32;
}

static XTensor *cast(const XTensor *x, XDType dtype) {
    return x ? map_new(&(Map){FORMULA_COPY, {x}, .dtype = dtype}) : NULL;
}

static XTensor *new_through_f64(const Map *map) {
    XDType dtype = map->input[0]->dtype;
    XDType wider = with_scalar(dtype, scalar_is_complex(dtype_scalar(dtype)) ? XM_C128 : XM_F64);
    Temporaries made = {0};
    Map widened = *map;
    bool has_inputs = true;
    for (int i = 0; i < input_count(map) && has_inputs; i++) {
        widened.input[i] = temporaries_keep(&made, cast(map->input[i], wider));
        has_inputs = widened.input[i] != NULL;
    }
    XTensor *result = has_inputs ? cast(temporaries_keep(&made, map_new(&widened)), dtype) : NULL;
    temporaries_release(&made);
    return result;
}

static XStatus run_through_f64(XTensor *dst, const Map *map) {
    XTensor *result = new_through_f64(map);
    if (!result)
        return noted_cause()->status;
    Map copy = {FORMULA_COPY, {result}, .dtype = dst->dtype};
    XStatus status = tensor_is_sparse(dst) ? run_on_entries(dst, &copy, false) : run(dst, &copy, false);
    xm_release(result);
    return status;
}

/* ---- the two forms ---- */

XTensor *map_new(const Map *map) {
    const XTensor *first = map->input[0];
    if (__builtin_expect(is_usual(map) && !needs_f64(map), true)) {
        XTensor *result = tensor_new_like(result_pool(first), first);
        return result ? tensor_if_ok(result, run_usual(result, map)) : NULL;
    }
    TRY_OR_NULL(map_check_inputs(map));
    if (needs_f64(map))
        return new_through_f64(map);
    if (stays_sparse(map))
        return map_entries(map);
    XShape shape;
    TRY_OR_NULL(map_result_shape(map, &shape));
    XTensor *result = tensor_new(result_pool(first), result_dtype(map), shape.rank, shape.dim);
    return result ? tensor_if_ok(result, run_by_entries(result, map, true)) : NULL;
}

XStatus map_into(XTensor *dst, const Map *map) {
    TRY(input_count(map) > 0 ? map_check_inputs(map) : map_check_numbers(map, dst));
    TRY(map_check_destination(dst, map));
    bool keeps_keys = stays_sparse(map) && is_same_view(dst, map->input[0]);
    if (!keeps_keys)
        TRY(check_dense(dst));
    if (needs_f64(map))
        return run_through_f64(dst, map);
    return keeps_keys ? run_on_entries(dst, map, false) : run_by_entries(dst, map, false);
}
