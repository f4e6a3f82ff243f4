#include "core/eval/stepwise.h"

#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/temporaries.h"
#include "core/wide.h"
#include "flush/flush.h"

typedef struct {
    const Step *steps;
    const XTensor *const *inputs;
    const XTensor *first;
    XTensor **values; /* of each step, in its wide type, until the last use; NULL for a constant */
    Temporaries made; /* for one step */
} Stepwise;

/* A new handle, which is a view if the dtype stays. Passes on NULL. */
static XTensor *as_scalar(const XTensor *x, XDType scalar) {
    if (!x)
        return NULL;
    if (dtype_scalar(x->dtype) != scalar)
        return map_new(&(Map){FORMULA_COPY, {x}, .dtype = with_scalar(x->dtype, scalar)});
    Layout layout;
    tensor_layout(x, &layout);
    return tensor_view(x, &layout);
}

static const XTensor *value_of(Stepwise *it, uint16_t s) {
    const Step *step = &it->steps[s];
    if (step->action != FORMULA_CONSTANT)
        return it->values[s];
    Map map = {FORMULA_CONSTANT, .number = {step->number}, with_scalar(it->first->dtype, step->dtype)};
    XTensor *number = temporaries_keep(&it->made, tensor_scratch(result_pool(it->first), map.dtype, 0, NULL));
    return number && map_into(number, &map) == XM_OK ? number : NULL;
}

/* In the dtype that its call gives. */
static const XTensor *apply(Stepwise *it, const Step *step) {
    if (step->action == LOAD)
        return it->inputs[step->operand];
    if (step->action == STORE || step->action == FORMULA_COPY)
        return temporaries_keep(&it->made, as_scalar(value_of(it, step->argument[0]), step->dtype));
    Map map = {step->action};
    int inputs = input_count(&map);
    for (int i = 0; i < inputs; i++) {
        map.input[i] = value_of(it, step->argument[i]);
        if (i == condition_of(&map))
            map.input[i] = temporaries_keep(&it->made, as_scalar(map.input[i], XM_BOOL));
        if (!map.input[i])
            return NULL;
    }
    for (int i = inputs; i < argument_count_of(step->action); i++)
        map.number[i - inputs] = it->steps[step->argument[i]].number;
    return temporaries_keep(&it->made, map_new(&map));
}

static XStatus run_up_to(Stepwise *it, int store) {
    uint16_t last_use[MAX_STEPS];
    for (int s = 0; s <= store; s++)
        for (int i = 0; i < input_count_of(it->steps[s].action); i++)
            last_use[it->steps[s].argument[i]] = (uint16_t)s;
    for (int s = 0; s < store; s++) {
        const Step *step = &it->steps[s];
        if (step->action != FORMULA_CONSTANT &&
            !(it->values[s] = as_scalar(apply(it, step), wide_of(step->dtype))))
            return noted_cause()->status;
        temporaries_release(&it->made);
        for (int i = 0; i < input_count_of(step->action); i++) {
            if (last_use[step->argument[i]] == s) {
                xm_release(it->values[step->argument[i]]);
                it->values[step->argument[i]] = NULL;
            }
        }
    }
    return XM_OK;
}

XTensor *program_run_stepwise(const Program *program, const XTensor *const *inputs, const XTensor *first) {
    Stepwise it = {program->step, inputs, first, list_new((size_t)program->count)};
    int store = program->count - 1;
    const XTensor *last = it.values && run_up_to(&it, store) == XM_OK ? apply(&it, &it.steps[store]) : NULL;
    XTensor *result = last ? flushed_to(tensor_clone(last), result_pool(first)) : NULL;
    temporaries_release(&it.made);
    list_release(it.values, (size_t)program->count);
    return result;
}
