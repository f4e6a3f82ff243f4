/* Reverse mode: the program is run again, and then each step, from the last on, hands its gradient to its
 * inputs.
 */
#include "core/eval/derive.h"

#include <stdlib.h>
#include <string.h>

#include "core/eval/parse.h"
#include "core/map/rules.h"
#include "core/wide.h"

/* The gradient of each input, from the arguments a, b and c, the value y, and its gradient g. There is none
 * where the slope is 0. Each rounds as the rule in math/elementwise.c does, and has the same corners. */
static const char *const rules[FORMULA_COUNT][MAX_INPUTS] = {
    [FORMULA_COPY] = {"g"},
    [FORMULA_CONJUGATE] = {"g"},
    [FORMULA_REAL_PART] = {"g"},
    [FORMULA_NEGATE] = {"-g"},
    [FORMULA_SCALE] = {"g * b"},
    [FORMULA_AFFINE] = {"g * b"},
    [FORMULA_SQUARE] = {"g * (a + a)"},
    [FORMULA_ABS] = {"g * sign(a)"},
    [FORMULA_CLIP] = {"a == y ? g : 0"},
    [FORMULA_RECIPROCAL] = {"g * (-y * y)"},
    [FORMULA_EXP] = {"g * y"},
    [FORMULA_EXPM1] = {"g * exp(a)"},
    [FORMULA_SQRT] = {"g / (y * 2)"},
    [FORMULA_RSQRT] = {"g * (y * -0.5 * square(y))"},
    [FORMULA_LOG] = {"g / a"},
    [FORMULA_LOG1P] = {"g / (a + 1)"},
    [FORMULA_SIN] = {"g * cos(a)"},
    [FORMULA_COS] = {"g * -sin(a)"},
    [FORMULA_TAN] = {"g * (square(y) + 1)"},
    [FORMULA_ERF] = {"g * (exp(-square(a)) * 1.12837916709551257390)"},
    [FORMULA_RELU] = {"relu_backward(g, y)"},
    [FORMULA_LEAKY_RELU] = {"a <= 0 ? g * b : g"},
    [FORMULA_SIGMOID] = {"sigmoid_backward(g, y)"},
    [FORMULA_TANH] = {"tanh_backward(g, y)"},
    [FORMULA_GELU] = {"gelu_backward(g, a)"},
    [FORMULA_GELU_TANH] = {"gelu_tanh_backward(g, a)"},
    [FORMULA_SILU] = {"silu_backward(g, a)"},
    [FORMULA_SOFTPLUS] = {"softplus_backward(g, a)"},
    [FORMULA_ADD] = {"g", "g"},
    [FORMULA_SUBTRACT] = {"g", "-g"},
    [FORMULA_ADD_SCALED] = {"g", "g * c"},
    [FORMULA_MULTIPLY] = {"g * b", "g * a"},
    [FORMULA_DIVIDE] = {"g / b", "g * (y / -b)"},
    [FORMULA_REMAINDER] = {"g", "g * -floor_divide(a, b)"},
    [FORMULA_FMOD] = {"g", "g * -truncated_divide(a, b)"},
    [FORMULA_POWER] = {"b ? g * (b * power(a, b - 1)) : 0", "a || b < 0 ? g * (y * log(a)) : 0"},
    [FORMULA_GATED_SILU] = {"gated_silu_backward(g, a, b)", "gated_silu(a, g)"},
    [FORMULA_MAXIMUM] = {"a < b ? 0 : a == b ? g * 0.5 : g", "b < a ? 0 : a == b ? g * 0.5 : g"},
    [FORMULA_MINIMUM] = {"b < a ? 0 : a == b ? g * 0.5 : g", "a < b ? 0 : a == b ? g * 0.5 : g"},
    [FORMULA_MASK] = {"b ? g : 0"},
    [FORMULA_WHERE] = {NULL, "a ? g : 0", "a ? 0 : g"},
};

enum { NONE = UINT16_MAX, LONGEST_RULE = 64 /* in characters */ };

typedef struct {
    Program *derived;
    int first_derived;
    bool varies[MAX_STEPS];       /* with a wanted operand */
    uint16_t gradient[MAX_STEPS]; /* the step that has it so far, or NONE */
} Derivation;

static bool has_slope(const Derivation *it, const Step *step, int input) {
    return step->action != LOAD && rules[step->action][input] && it->varies[step->argument[input]];
}

/* Returns the most steps that their rules can add. */
static size_t mark_what_varies(Derivation *it, const Program *program, uint32_t wanted) {
    size_t room = 0;
    for (int s = 0; s < it->first_derived; s++) {
        const Step *step = &program->step[s];
        it->gradient[s] = NONE;
        it->varies[s] = step->action == LOAD && wanted >> step->operand & 1;
        for (int i = 0; i < MAX_INPUTS && scalar_is_float(step->dtype); i++) {
            it->varies[s] |= has_slope(it, step, i);
            room += has_slope(it, step, i) ? strlen(rules[step->action][i]) + 2 : 0;
        }
    }
    return room;
}

/* The rules' own numbers never change, so each is needed once. */
static uint16_t constant(const Derivation *it, Step number) {
    for (int s = it->first_derived; s < it->derived->count; s++)
        if (steps_match(&it->derived->step[s], &number) && it->derived->step[s].number == number.number)
            return (uint16_t)s;
    return program_add(it->derived, number);
}

/* All of a rule is in the wide type of its step. */
static uint16_t apply_rule(const Derivation *it, const Syntax *rule, uint16_t s) {
    const Step *step = &it->derived->step[s];
    uint16_t value[LONGEST_RULE] = {0};
    for (int t = 0; t < rule->count; t++) {
        Step term = rule->term[t];
        term.dtype = (uint8_t)wide_of(step->dtype);
        for (int i = 0; i < argument_count_of(term.action); i++)
            term.argument[i] = value[term.argument[i]];
        if (term.action != LOAD)
            value[t] = term.action == FORMULA_CONSTANT ? constant(it, term) : program_add(it->derived, term);
        else if (term.operand < MAX_ARGUMENTS)
            value[t] = step->argument[term.operand];
        else
            value[t] = term.operand == 'y' - 'a' ? s : it->gradient[s];
    }
    return value[rule->count - 1];
}

static void give(Derivation *it, uint16_t s, uint16_t gradient) {
    Program *derived = it->derived;
    uint8_t wide = (uint8_t)wide_of(derived->step[s].dtype);
    if (derived->step[gradient].dtype != wide)
        gradient = program_add(derived, (Step){FORMULA_COPY, wide, {gradient}});
    it->gradient[s] = it->gradient[s] == NONE
                          ? gradient
                          : program_add(derived, (Step){FORMULA_ADD, wide, {it->gradient[s], gradient}});
}

static XStatus pass_back(Derivation *it, uint16_t s) {
    const Step *step = &it->derived->step[s];
    for (int i = 0; i < MAX_INPUTS; i++) {
        if (!has_slope(it, step, i))
            continue;
        Syntax rule;
        TRY(parse_rule(rules[step->action][i], &rule));
        give(it, step->argument[i], apply_rule(it, &rule, s));
    }
    return XM_OK;
}

XStatus derive_program(const Program *program, uint32_t wanted, const XDType *scalars, Program *derived) {
    const Step *store = &program->step[program->count - 1];
    Derivation it = {derived, program->count - 1};
    size_t room = (size_t)program->count + 1 + mark_what_varies(&it, program, wanted) + LETTERS;
    *derived = (Program){malloc(room * sizeof(Step))};
    if (!derived->step)
        return fail_records();
    if (!scalar_is_float(store->dtype) || !it.varies[store->argument[0]])
        return XM_OK;

    derived->count = it.first_derived;
    memcpy(derived->step, program->step, (size_t)derived->count * sizeof(Step));
    give(&it, store->argument[0],
         program_add(derived, (Step){LOAD, (uint8_t)wide_of(store->dtype), .operand = GRADIENT}));
    for (int s = it.first_derived - 1; s >= 0; s--)
        if (it.gradient[s] != NONE)
            TRY(pass_back(&it, (uint16_t)s));
    for (int s = 0; s < it.first_derived; s++) {
        const Step *step = &program->step[s];
        if (step->action == LOAD && it.gradient[s] != NONE)
            program_store(derived, it.gradient[s], scalars[step->operand], (int)step->operand);
    }
    program_prune(derived);
    return XM_OK;
}
