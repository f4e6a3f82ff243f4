#include "core/map/map.h"

#include "core/call.h"
#include "core/check.h"
#include "core/map/align.h"
#include "core/map/cpu/apply.h"
#include "core/map/entries.h"
#include "core/map/rules.h"
#include "core/sparse/arrange.h"
#include "core/sparse/choose.h"
#include "core/sparse/values.h"
#include "core/temporaries.h"
#include "core/wide.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/sparse.h"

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
    const XTensor *a = map->input[0];
    const XTensor *b = map->input[1];
    if (!map_is_sum(map) || tensor_count(dst) == 0 || !(is_sparse_term(dst, a) || is_sparse_term(dst, b)))
        return run(dst, map, fresh);
    /* A sum into its own first term takes one step. */
    return is_same_view(dst, a) ? sum_by_entries(dst, map, fresh) : sum_in_steps(dst, *map, fresh);
}

/* ---- sparse results ---- */

/* For a sparse destination, and inputs as map_align leaves them. */
static XStatus run_on_values(XTensor *dst, const Map *map) {
    int64_t entries = dst->storage->entries;
    if (entries == 0)
        return XM_OK;
    Call call;
    begin_map(&call, map);
    layout_row_major(call_operand(&call, dst, XM_READ_WRITE), 1, &entries);
    for (int i = 0; i < input_count(map); i++) {
        Layout *layout = call_operand(&call, map->input[i], XM_READ);
        layout_row_major(layout, 1, &entries);
        layout->stride[0] = !is_number(map->input[i]);
    }
    TRY(call_flatten_components(&call));
    round_numbers_once(&call.kernel);
    return call_run(&call);
}

static XTensor *cast(const XTensor *x, XDType dtype) {
    return x ? map_new(&(Map){FORMULA_COPY, {x}, .dtype = dtype}) : NULL;
}

static XStatus widen_samples(Map *map, Temporaries *made) {
    for (int i = 0; i < input_count(map); i++)
        if (is_narrow_input(map, i) &&
            !(map->input[i] = temporaries_keep(made, cast(map->input[i], map->dtype))))
            return noted_cause()->status;
    return XM_OK;
}

static XTensor *new_sparse(Map map, Support support, const XShape *shape, XMem *pool) {
    Temporaries made = {0};
    /* Scaled on its own, the second term leaves what it does not store at 0. */
    if (map.formula == FORMULA_ADD_SCALED && !isfinite(map.number[0])) {
        XTensor *scaled =
            temporaries_keep(&made, map_new(&(Map){FORMULA_SCALE, {map.input[1]}, {map.number[0]}}));
        if (!scaled)
            return NULL;
        map = (Map){FORMULA_ADD, {map.input[0], scaled}};
    }
    XTensor *result = map_align(&map, support, shape, pool, &made);
    if (result && widen_samples(&map, &made) == XM_OK && run_on_values(result, &map) == XM_OK)
        temporaries_spare(&made, result);
    else
        result = NULL;
    temporaries_release(&made);
    return result;
}

/* Whether a sparse destination's own values and some numbers are all the inputs. */
static bool keeps_keys(const XTensor *dst, const Map *map) {
    for (int i = 0; i < input_count(map); i++)
        if (!is_same_view(dst, map->input[i]) && !is_number(map->input[i]))
            return false;
    return tensor_is_sparse(dst);
}

/* A result in the shape of a sparse destination: its entries, or else its elements that are not zero. */
static XTensor *entries_for(const XTensor *dst, const XTensor *result) {
    XShape shape = xm_shape(dst);
    if (tensor_is_sparse(result))
        return sparse_expanded(result, &shape, tensor_pool(dst));
    XTensor *sparse = sparse_where(result, result, tensor_pool(dst));
    XTensor *entries = sparse ? sparse_expanded(sparse, &shape, tensor_pool(dst)) : NULL;
    xm_release(sparse);
    return entries;
}

static XStatus replace_entries(XTensor *dst, const XTensor *result) {
    XTensor *entries = entries_for(dst, result);
    XTensor *replacement = entries ? sparse_replacement(dst, entries) : NULL;
    if (replacement)
        sparse_replace(dst, replacement);
    xm_release(replacement);
    xm_release(entries);
    return replacement ? XM_OK : noted_cause()->status;
}

/* Stores a result that has been made apart, and releases it. NULL fails with the noted cause. */
static XStatus store_result(XTensor *dst, const Map *map, XTensor *result) {
    if (!result)
        return noted_cause()->status;
    XStatus status = XM_OK;
    if (map->formula == FORMULA_SCALE && keeps_keys(dst, map) && tensor_is_sparse(result))
        status = run_on_values(dst, &(Map){FORMULA_COPY, {result}, .dtype = dst->dtype});
    else
        status = tensor_is_sparse(dst) ? replace_entries(dst, result) : assign_term(dst, result);
    xm_release(result);
    return status;
}

/* What a constant leaves in a sparse destination. */
static XTensor *new_constant(const XTensor *dst, const Map *map) {
    if (map->number[0] == 0)
        return tensor_new_sparse(tensor_pool(dst), dst->dtype, dst->rank, tensor_dims(dst), 0);
    XTensor *number = tensor_scratch(result_pool(dst), dst->dtype, 0, NULL);
    return number ? tensor_if_ok(number, run_strided(number, map)) : NULL;
}

/* ---- factors that f32 cannot hold, though it may hold the products ---- */

static bool needs_f64(const Map *map) {
    return factor_needs_f64(map->formula, map->number[0]) &&
           wide_of(scalar_part(dtype_scalar(map->input[0]->dtype))) == XM_F32;
}

static XTensor *new_through_f64(const Map *map) {
    XDType dtype = map->input[0]->dtype;
    XDType wider = with_scalar(dtype, scalar_is_complex(dtype_scalar(dtype)) ? XM_C128 : XM_F64);
    Temporaries made = {0};
    Map widened = *map;
    widened.dtype = wider;
    bool has_inputs = true;
    for (int i = 0; i < input_count(map) && has_inputs; i++) {
        widened.input[i] = temporaries_keep(&made, cast(map->input[i], wider));
        has_inputs = widened.input[i] != NULL;
    }
    XTensor *result = has_inputs ? cast(temporaries_keep(&made, map_new(&widened)), dtype) : NULL;
    temporaries_release(&made);
    return result;
}

/* ---- the two forms ---- */

static XTensor *new_checked(const Map *map, Support support, XMem *pool) {
    if (needs_f64(map))
        return new_through_f64(map);
    XShape shape;
    TRY_OR_NULL(map_result_shape(map, &shape));
    if (support != EVERYWHERE)
        return new_sparse(*map, support, &shape, pool);
    XTensor *result = tensor_new(pool, result_dtype(map), shape.rank, shape.dim);
    return result ? tensor_if_ok(result, run_by_entries(result, map, true)) : NULL;
}

XTensor *map_new(const Map *map) {
    const XTensor *first = map->input[0];
    if (__builtin_expect(is_usual(map) && !needs_f64(map), true)) {
        XTensor *result = tensor_new_like(result_pool(first), first);
        return result ? tensor_if_ok(result, run_usual(result, map)) : NULL;
    }
    Support support = EVERYWHERE;
    TRY_OR_NULL(map_check_inputs(map));
    TRY_OR_NULL(map_support(map, &support));
    return new_checked(map, support, result_pool(first));
}

/* As workspace, in the device's default pool if the destination's is full. */
static XTensor *new_apart(const XTensor *dst, const Map *map, Support support) {
    XMem *pool = result_pool(dst);
    XTensor *result = new_checked(map, support, pool);
    bool is_full = !result && noted_cause()->status == XM_ERR_NO_MEMORY && !pool->spill;
    XMem *other = is_full ? pool_default(pool_device(pool)) : NULL;
    return other && other != pool ? new_checked(map, support, other) : result;
}

XStatus map_into(XTensor *dst, const Map *map) {
    Support support = EVERYWHERE;
    TRY(input_count(map) > 0 ? map_check_inputs(map) : map_check_numbers(map, dst));
    TRY(map_check_destination(dst, map));
    TRY(map_support(map, &support));
    if (!needs_f64(map) && !tensor_is_sparse(dst) && (support == EVERYWHERE || map_is_sum(map)))
        return run_by_entries(dst, map, false);
    if (!needs_f64(map) && support != EVERYWHERE && keeps_keys(dst, map))
        return run_on_values(dst, map);
    return store_result(dst, map,
                        input_count(map) > 0 ? new_apart(dst, map, support) : new_constant(dst, map));
}
