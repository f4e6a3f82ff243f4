#include "core/eval/stepwise.h"

#include "core/grad/rule.h"
#include "core/map/map.h"
#include "core/map/rules.h"
#include "core/map/support.h"
#include "core/math/elementwise.h"
#include "core/temporaries.h"
#include "flush/flush.h"

typedef struct {
    const Program *program;
    const XTensor *const *inputs;
    const XTensor *first;
    bool records;
    XTensor **values; /* of each call, in the dtype that it gives, until the last use */
    Temporaries made; /* for one step */
} Stepwise;

/* ---- one step ---- */

static XTensor *make(const Stepwise *it, const Map *map) {
    return it->records ? map_new_recorded("xm_eval", map) : map_new(map);
}

static const XTensor *value_of(Stepwise *it, uint16_t s) {
    const Step *step = &it->program->step[s];
    if (step->action != FORMULA_CONSTANT)
        return step->action == LOAD ? it->inputs[step->operand] : it->values[s];
    Map map = {FORMULA_CONSTANT, .number = {step->number}, with_scalar(it->first->dtype, step->dtype)};
    XTensor *number = temporaries_keep(&it->made, tensor_scratch(result_pool(it->first), map.dtype, 0, NULL));
    return number && map_into(number, &map) == XM_OK ? number : NULL;
}

static XStatus cast_input(Stepwise *it, Map *map, int i) {
    XDType dtype = i == condition_of(map) ? with_scalar(map->dtype, XM_BOOL) : map->dtype;
    if (map->formula != FORMULA_COPY && map->input[i]->dtype != dtype)
        map->input[i] =
            temporaries_keep(&it->made, make(it, &(Map){FORMULA_COPY, {map->input[i]}, .dtype = dtype}));
    return map->input[i] ? XM_OK : noted_cause()->status;
}

/* Whether a rule will read the inputs whole. */
static bool are_saved_whole(const Stepwise *it, const Map *map) {
    bool is_on_tape = false;
    for (int i = 0; i < MAX_INPUTS; i++)
        is_on_tape |= it->records && is_recorded(map->input[i]);
    return is_on_tape && !varies_only_at_entries(map);
}

/* A sparse result needs only some of a dense input's elements, so that input may stay narrow. */
static XStatus cast_inputs(Stepwise *it, Map *map) {
    for (int i = 0; i < MAX_INPUTS && map->input[i]; i++)
        if (i == condition_of(map) || tensor_is_sparse(map->input[i]) || is_number(map->input[i]))
            TRY(cast_input(it, map, i));
    Support support = EVERYWHERE;
    if (has_narrow_input(map) && !are_saved_whole(it, map))
        TRY(map_support(map, &support));
    for (int i = 0; support == EVERYWHERE && i < MAX_INPUTS && map->input[i]; i++)
        TRY(cast_input(it, map, i));
    return XM_OK;
}

/* The call that a step makes. */
static XStatus describe(Stepwise *it, const Step *step, Map *map) {
    *map = (Map){step->action == STORE ? FORMULA_COPY : step->action,
                 .dtype = with_scalar(it->first->dtype, step->dtype)};
    int inputs = input_count(map);
    for (int i = 0; i < inputs; i++)
        if (!(map->input[i] = value_of(it, step->argument[i])))
            return noted_cause()->status;
    for (int i = inputs; i < argument_count_of(step->action); i++)
        map->number[i - inputs] = it->program->step[step->argument[i]].number;
    return cast_inputs(it, map);
}

static XTensor *step_new(Stepwise *it, const Step *step) {
    Map map;
    return describe(it, step, &map) == XM_OK ? make(it, &map) : NULL;
}

/* ---- all steps ---- */

static bool makes_a_call(const Step *step) {
    return step->action != LOAD && step->action != FORMULA_CONSTANT;
}

/* The store, unless that would only copy the result of a call. */
static const Step *last_call(const Program *program) {
    const Step *store = &program->step[program->count - 1];
    const Step *value = &program->step[store->argument[0]];
    bool is_stored =
        makes_a_call(value) && result_dtype(&(Map){value->action, .dtype = value->dtype}) == store->dtype;
    return is_stored ? value : store;
}

static XStatus run_up_to(Stepwise *it, const Step *last) {
    const Step *steps = it->program->step;
    if (!(it->values = list_new((size_t)it->program->count)))
        return noted_cause()->status;
    uint16_t last_use[MAX_STEPS];
    for (int s = 0; steps + s <= last; s++)
        for (int i = 0; i < input_count_of(steps[s].action); i++)
            last_use[steps[s].argument[i]] = (uint16_t)s;
    for (int s = 0; steps + s < last; s++) {
        const Step *step = &steps[s];
        if (makes_a_call(step) && !(it->values[s] = step_new(it, step)))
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

static void stepwise_end(Stepwise *it) {
    temporaries_release(&it->made);
    list_release(it->values, (size_t)it->program->count);
}

XTensor *stepwise_new(const Program *program, const XTensor *const *inputs, const XTensor *first) {
    __attribute__((cleanup(stepwise_end))) Stepwise it = {program, inputs, first, .records = true};
    const Step *last = last_call(program);
    TRY_OR_NULL(run_up_to(&it, last));
    return flushed_to(step_new(&it, last), result_pool(first));
}

XStatus stepwise_into(XTensor *dst, const Program *program, const XTensor *const *inputs,
                      const XTensor *first) {
    __attribute__((cleanup(stepwise_end))) Stepwise it = {program, inputs, first};
    const Step *last = last_call(program);
    Map map;
    TRY(run_up_to(&it, last));
    TRY(describe(&it, last, &map));
    return map_into(dst, &map);
}
