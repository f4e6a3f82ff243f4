/* Dtypes go up from the letters, and then down to the terms that are open: numbers, and arithmetic on nothing
 * but those and booleans. A third pass emits the steps. */
#include "core/eval/lower.h"

#include <string.h>

#include "core/map/rules.h"
#include "core/wide.h"

enum { OPEN = 0 };

typedef struct {
    const Syntax *syntax;
    const XDType *scalars;
    Program *program;
    struct {
        uint8_t domain;   /* the dtype in which its values meet */
        uint8_t dtype;    /* of its own value */
        uint16_t step;    /* that gives it */
        bool looks_float; /* in C it would be one, for a number such as 2.0 that it is made from */
    } of[MAX_TERMS];
} Lowering;

static bool is_logical(int action) {
    return action == FORMULA_LOGICAL_AND || action == FORMULA_LOGICAL_OR || action == FORMULA_LOGICAL_NOT;
}

static bool is_condition(const Step *term, int argument) {
    return is_logical(term->action) || argument == condition_of(&(Map){term->action});
}

/* Whether booleans alone give a boolean, and do not count as numbers. */
static bool keeps_booleans(int action) {
    return action == FORMULA_WHERE || action == FORMULA_MAXIMUM || action == FORMULA_MINIMUM ||
           formulas[action].gives == GIVES_TRUTH;
}

/* ---- dtypes ---- */

static XStatus find_domain(Lowering *lowering, int t) {
    const Step *term = &lowering->syntax->term[t];
    XDType domain = OPEN;
    bool has_only_booleans = true;
    for (int i = 0; i < input_count_of(term->action); i++) {
        XDType dtype = is_condition(term, i) ? XM_BOOL : lowering->of[term->argument[i]].dtype;
        has_only_booleans &= dtype == XM_BOOL;
        lowering->of[t].looks_float |= dtype != XM_BOOL && lowering->of[term->argument[i]].looks_float;
        if (dtype == XM_BOOL || dtype == OPEN || dtype == scalar_part(domain))
            continue;
        if (domain != OPEN && domain != dtype && domain != scalar_part(dtype))
            return fail_at(XM_ERR_ARGUMENT, lowering->syntax->column[t],
                           "the dtypes differ: %s and %s; cast one, as in %s(...)", xm_dtype_name(domain),
                           xm_dtype_name(dtype), xm_dtype_name(dtype > domain ? dtype : domain));
        domain = dtype;
    }
    lowering->of[t].domain = (uint8_t)(has_only_booleans && keeps_booleans(term->action) ? XM_BOOL : domain);
    return XM_OK;
}

static XStatus pass_dtypes_up(Lowering *lowering) {
    for (int t = 0; t < lowering->syntax->count; t++) {
        const Step *term = &lowering->syntax->term[t];
        if (term->action == LOAD || term->action == FORMULA_COPY) {
            lowering->of[t].domain = lowering->of[t].dtype =
                term->action == LOAD ? (uint8_t)lowering->scalars[term->operand] : term->dtype;
            continue;
        }
        lowering->of[t].looks_float = term->dtype == XM_F64;
        TRY(find_domain(lowering, t));
        XDType domain = lowering->of[t].domain;
        Gives gives = formulas[term->action].gives;
        lowering->of[t].dtype = (uint8_t)(gives == GIVES_TRUTH  ? XM_BOOL
                                          : gives == GIVES_PART ? scalar_part(domain)
                                                                : domain);
    }
    return XM_OK;
}

/* For what meets no dtype. */
static XDType last_resort(const Lowering *lowering) {
    uint32_t letters = lowering->syntax->letters ? lowering->syntax->letters : 1;
    for (int letter = 0; letter < LETTERS; letter++)
        if (letters >> letter & 1 && lowering->scalars[letter] != XM_BOOL)
            return scalar_part(lowering->scalars[letter]);
    return XM_I32;
}

/* What is open is real, so beside a complex number it takes the dtype of the parts. */
static void pass_dtypes_down(Lowering *lowering) {
    uint8_t otherwise = (uint8_t)last_resort(lowering);
    for (int t = lowering->syntax->count - 1; t >= 0; t--) {
        const Step *term = &lowering->syntax->term[t];
        if (lowering->of[t].dtype == OPEN)
            lowering->of[t].dtype = otherwise;
        if (lowering->of[t].domain == OPEN)
            lowering->of[t].domain = lowering->of[t].dtype == XM_BOOL ? otherwise : lowering->of[t].dtype;
        XDType domain = lowering->of[t].domain;
        for (int i = 0; i < argument_count_of(term->action); i++) {
            uint8_t *dtype = &lowering->of[term->argument[i]].dtype;
            if (*dtype == OPEN && domain != XM_BOOL && !is_condition(term, i))
                *dtype = (uint8_t)scalar_part(domain);
        }
    }
}

/* ---- checks ---- */

static XStatus check_number(const Lowering *lowering, int t) {
    double number = lowering->syntax->term[t].number;
    XDType dtype = lowering->of[t].dtype;
    int column = lowering->syntax->column[t];
    if (!dtype_holds(dtype, number))
        return fail_at(XM_ERR_ARGUMENT, column, "%.15g is not among the values of %s", number,
                       xm_dtype_name(dtype));
    if (scalar_is_integer(dtype) && fabs(number) >= 0x1p53)
        return fail_at(XM_ERR_ARGUMENT, column, "a number for %s must be below 2^53", xm_dtype_name(dtype));
    return XM_OK;
}

/* Its numbers, which are among the arguments, are checked with it. */
static XStatus check_arguments(const Lowering *lowering, int t) {
    const Step *terms = lowering->syntax->term;
    const uint16_t *argument = terms[t].argument;
    bool is_clip = terms[t].action == FORMULA_CLIP;
    for (int i = 0; i < argument_count_of(terms[t].action); i++) {
        if (terms[argument[i]].action != FORMULA_CONSTANT)
            continue;
        double number = terms[argument[i]].number;
        bool bounds_nothing = is_clip && i > 0 && bound_is_beyond(number, i == 1) &&
                              !dtype_holds(lowering->of[t].domain, number);
        if (!bounds_nothing)
            TRY(check_number(lowering, argument[i]));
    }
    if (is_clip && !(terms[argument[1]].number <= terms[argument[2]].number))
        return fail_at(XM_ERR_ARGUMENT, lowering->syntax->column[t], "[%g, %g] is not a range",
                       terms[argument[1]].number, terms[argument[2]].number);
    return XM_OK;
}

/* ---- steps ---- */

static XDType wide_of_step(const Lowering *lowering, uint16_t step) {
    return wide_of(lowering->program->step[step].dtype);
}

static uint16_t cast(Lowering *lowering, uint16_t step, XDType scalar) {
    return scalar == wide_of_step(lowering, step)
               ? step
               : program_add(lowering->program, (Step){FORMULA_COPY, (uint8_t)scalar, {step}});
}

static uint16_t truth(Lowering *lowering, int t) {
    uint16_t step = lowering->of[t].step;
    Step either = {FORMULA_LOGICAL_OR, (uint8_t)wide_of_step(lowering, step), {step, step}};
    return lowering->of[t].dtype == XM_BOOL ? step : program_add(lowering->program, either);
}

/* A term's value in a wide type. Booleans can be loaded as any. */
static uint16_t value_as(Lowering *lowering, int t, XDType wide) {
    const Step *term = &lowering->syntax->term[t];
    if (term->action == LOAD && lowering->of[t].dtype == XM_BOOL)
        return program_add(lowering->program, (Step){LOAD, (uint8_t)wide, .operand = term->operand});
    if (term->action == FORMULA_CONSTANT && wide != wide_of(lowering->of[t].dtype))
        return program_add(lowering->program,
                           (Step){FORMULA_CONSTANT, (uint8_t)wide, .number = term->number});
    return cast(lowering, lowering->of[t].step, wide);
}

/* A cast could take a condition to 0, so that is decided first. */
static uint16_t condition_as(Lowering *lowering, int t, XDType wide) {
    if (lowering->of[t].dtype == XM_BOOL)
        return value_as(lowering, t, wide);
    uint16_t step = lowering->of[t].step;
    return wide_of_step(lowering, step) == wide ? step : cast(lowering, truth(lowering, t), wide);
}

/* The wide type in which a formula is applied. Booleans stay in the one that has made them. */
static XDType wide_for(const Lowering *lowering, int t) {
    const Step *term = &lowering->syntax->term[t];
    XDType domain = lowering->of[t].domain;
    if (domain == XM_BOOL)
        return is_logical(term->action) ? wide_of_step(lowering, lowering->of[term->argument[0]].step)
                                        : XM_I32;
    int inputs = input_count_of(term->action);
    if (inputs < argument_count_of(term->action) && wide_of(scalar_part(domain)) == XM_F32 &&
        factor_needs_f64(term->action, lowering->syntax->term[term->argument[inputs]].number))
        return scalar_is_complex(domain) ? XM_C128 : XM_F64;
    return wide_of(domain);
}

static XStatus emit_formula(Lowering *lowering, int t) {
    const Step *term = &lowering->syntax->term[t];
    XDType domain = lowering->of[t].domain;
    XDType wide = wide_for(lowering, t);
    bool cuts = term->action == FORMULA_DIVIDE && scalar_is_integer(domain);
    if (cuts && lowering->of[t].looks_float)
        return fail_at(
            XM_ERR_ARGUMENT, lowering->syntax->column[t],
            "this divides in %s, though a number is written as a float; cast the operands, as in f32(a)",
            xm_dtype_name(domain));
    Step step = {cuts ? FORMULA_TRUNCATED_DIVIDE : term->action, (uint8_t)wide};
    if (!formula_takes(step.action, domain))
        return fail_at(XM_ERR_UNSUPPORTED, lowering->syntax->column[t], "%s takes %s, not %s",
                       formula_name(step.action), formula_kinds(step.action), xm_dtype_name(domain));
    for (int i = 0; i < argument_count_of(term->action); i++)
        step.argument[i] =
            (is_condition(term, i) ? condition_as : value_as)(lowering, term->argument[i], wide);
    uint16_t value = program_add(lowering->program, step);
    XDType dtype = lowering->of[t].dtype;
    lowering->of[t].step =
        dtype == XM_BOOL ? value : cast(lowering, value, scalar_is_integer(dtype) ? dtype : wide_of(dtype));
    return XM_OK;
}

static XStatus emit(Lowering *lowering, int t) {
    Step term = lowering->syntax->term[t];
    XDType dtype = lowering->of[t].dtype;
    TRY(check_arguments(lowering, t));
    if (term.action == LOAD || term.action == FORMULA_CONSTANT) {
        term.dtype = (uint8_t)wide_of(dtype);
        lowering->of[t].step = program_add(lowering->program, term);
    } else if (term.action == FORMULA_COPY) {
        lowering->of[t].step = dtype == XM_BOOL ? truth(lowering, term.argument[0])
                                                : cast(lowering, lowering->of[term.argument[0]].step, dtype);
    } else {
        TRY(emit_formula(lowering, t));
    }
    return XM_OK;
}

XStatus lower_formula(const Syntax *syntax, const XDType *scalars, Program *program) {
    Lowering lowering; /* most of it is never used */
    lowering.syntax = syntax;
    lowering.scalars = scalars;
    lowering.program = program;
    memset(lowering.of, 0, (size_t)syntax->count * sizeof *lowering.of);
    program->count = 0;
    TRY(pass_dtypes_up(&lowering));
    pass_dtypes_down(&lowering);
    for (int t = 0; t < syntax->count; t++)
        TRY(emit(&lowering, t));
    int last = syntax->count - 1;
    if (syntax->term[last].action == FORMULA_CONSTANT)
        TRY(check_number(&lowering, last));
    program_store(program, lowering.of[last].step, lowering.of[last].dtype, 0);
    program_prune(program);
    return XM_OK;
}
