#include "core/map/support.h"

#include "core/cpu/convert.h"
#include "core/map/cpu/apply.h"
#include "core/map/rules.h"
#include "core/wide.h"
#include "tensor/access.h"

bool map_is_product(const Map *map) {
    switch (map->formula) {
    case FORMULA_COPY:
    case FORMULA_SCALE:
    case FORMULA_MULTIPLY:
    case FORMULA_LOGICAL_AND:
    case FORMULA_GATED_SILU:
        return true;
    case FORMULA_AFFINE:
        return map->number[1] == 0;
    case FORMULA_MASK:
        return map->number[0] == 0;
    case FORMULA_DIVIDE:
    case FORMULA_FLOOR_DIVIDE:
    case FORMULA_REMAINDER:
    case FORMULA_TRUNCATED_DIVIDE:
    case FORMULA_FMOD:
        return !tensor_is_sparse(map->input[1]);
    default:
        return false;
    }
}

/* A sum with a number is seldom sparse, and is not worth a wait. */
static bool may_vanish(const Map *map) {
    for (int i = 0; i < input_count(map) && map->formula != FORMULA_WHERE; i++)
        if (!tensor_is_sparse(map->input[i]) && (map_is_sum(map) || !is_number(map->input[i])))
            return false;
    return true;
}

/* Room for a number of any wide type. */
typedef ComplexF64 Probe;

/* What stands for an input where nothing is stored. Many dense elements can only be among those that a
 * condition chooses from, or be the condition; 1 stands for them. */
static XStatus probe_input(const XTensor *input, size_t lane, XDType wide, Probe *probe) {
    if (!is_number(input)) {
        widen_array(wide, probe, XM_BOOL, &(bool){!tensor_is_sparse(input)}, 1, 1);
        return XM_OK;
    }
    XDType scalar = dtype_scalar(input->dtype);
    size_t bytes = xm_dtype_size(scalar);
    Probe stored;
    TRY(tensor_exchange(input, XM_READ, lane * bytes, &stored, bytes));
    widen_array(wide, probe, scalar, &stored, 1, 1);
    return XM_OK;
}

static bool gives_zero(const Map *map, XDType wide, Probe *inputs) {
    Probe result = {0};
    cpu_appliers[wide](map->formula, (void *[]){&result, &inputs[0], &inputs[1], &inputs[2]}, map->number, 1);
    return element_is_zero(wide, &result);
}

static XStatus probe_lane(const Map *map, size_t lane, bool *vanishes) {
    XDType wide = wide_of(dtype_scalar(domain_of(map)));
    Probe inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < input_count(map); i++)
        TRY(probe_input(map->input[i], lane, wide, &inputs[i]));
    *vanishes = gives_zero(map, wide, inputs);
    if (map->formula == FORMULA_WHERE && !is_number(map->input[0])) {
        inputs[0] = (Probe){0};
        *vanishes &= gives_zero(map, wide, inputs);
    }
    return XM_OK;
}

XStatus map_support(const Map *map, Support *support) {
    bool has_sparse = false;
    for (int i = 0; i < input_count(map); i++)
        has_sparse |= tensor_is_sparse(map->input[i]);
    *support = has_sparse && map_is_product(map) ? UNDER_ALL : EVERYWHERE;
    if (!has_sparse || *support == UNDER_ALL || !may_vanish(map))
        return XM_OK;
    bool vanishes = true;
    for (size_t lane = 0; vanishes && lane < dtype_components(first_values(map)->dtype); lane++)
        TRY(probe_lane(map, lane, &vanishes));
    *support = vanishes || map_is_sum(map) ? UNDER_ANY : EVERYWHERE;
    return XM_OK;
}
