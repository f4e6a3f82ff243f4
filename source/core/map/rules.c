#include "core/map/rules.h"

#include "core/check.h"

XStatus map_check_numbers(const Map *map, const XTensor *values) {
    for (int i = 0; i < MAX_NUMBERS; i++) {
        double number = map->number[i];
        if (number == 0 || dtype_holds(values->dtype, number))
            continue;
        if (map->formula != FORMULA_CLIP || !bound_is_beyond(number, i == 0))
            return fail(XM_ERR_ARGUMENT, "%.17g is not among the values of %s", number,
                        tensor_text(values).text);
    }
    if (map->formula == FORMULA_CLIP && !(map->number[0] <= map->number[1]))
        return fail(XM_ERR_ARGUMENT, "[%g, %g] is not a range", map->number[0], map->number[1]);
    return XM_OK;
}

static XStatus check_dtype(const Map *map, const XTensor *values) {
    TRY(dtype_check_computable(values->dtype));
    if (!formula_takes(map->formula, dtype_scalar(domain_of(map))))
        return fail(XM_ERR_UNSUPPORTED, "it takes %s, not %s", formula_kinds(map->formula),
                    tensor_text(values).text);
    if (map->formula != FORMULA_COPY)
        return XM_OK;
    TRY(dtype_check(map->dtype));
    if (dtype_components(map->dtype) != dtype_components(values->dtype))
        return fail(XM_ERR_ARGUMENT, "the lanes differ: %s and %s", tensor_text(values).text,
                    dtype_text(map->dtype).text);
    return XM_OK;
}

XStatus map_check_inputs(const Map *map) {
    const XTensor *values = first_values(map);
    bool may_differ = has_narrow_input(map);
    for (int i = 0; i < input_count(map); i++)
        TRY(may_differ || i == condition_of(map) ? check_same_device(values, map->input[i])
                                                 : check_alike(values, map->input[i]));
    const XTensor *condition = condition_of(map) < 0 ? NULL : map->input[condition_of(map)];
    if (condition && condition->dtype != with_scalar(values->dtype, XM_BOOL))
        return fail_pair(dtype_scalar(condition->dtype) == XM_BOOL ? XM_ERR_ARGUMENT : XM_ERR_UNSUPPORTED,
                         "a condition is booleans, with as many lanes as the values", condition, values);
    TRY(check_dtype(map, values));
    return map_check_numbers(map, values);
}

/* Shapes that broadcast in pairs do so together. */
XStatus broadcast_shape(const XTensor *const *tensors, int count, XShape *shape) {
    shape->rank = 0;
    for (int i = 0; i < count; i++) {
        const XTensor *input = tensors[i];
        if (!input)
            continue;
        XShape joined;
        for (int earlier = 0; earlier < i; earlier++) {
            const XTensor *other = tensors[earlier];
            if (other &&
                !broadcast_dims(other->rank, tensor_dims(other), input->rank, tensor_dims(input), &joined))
                return fail_pair(XM_ERR_SHAPE, "the shapes do not broadcast", other, input);
        }
        broadcast_dims(shape->rank, shape->dim, input->rank, tensor_dims(input), &joined);
        shape->rank = joined.rank;
        memcpy(shape->dim, joined.dim, (size_t)joined.rank * sizeof *joined.dim);
    }
    return XM_OK;
}

XStatus map_check_destination(const XTensor *dst, const Map *map) {
    for (int i = 0; i < input_count(map); i++) {
        const XTensor *input = map->input[i];
        TRY(check_same_device(dst, input));
        if (!broadcasts_to(input, dst->rank, tensor_dims(dst)))
            return fail_pair(XM_ERR_SHAPE, "an input does not broadcast to the destination", input, dst);
    }
    if (dst->dtype != result_dtype(map))
        return fail(XM_ERR_ARGUMENT, "the dtypes differ: %s gives %s, and the destination is %s",
                    tensor_text(first_values(map)).text, dtype_text(result_dtype(map)).text,
                    tensor_text(dst).text);
    return tensor_check_writable(dst);
}
