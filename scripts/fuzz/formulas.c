/* The libFuzzer target for formulas: it parses, lowers and derives each input. One that is refused must have
 * a column within it, and one that is taken must give programs that a back end can run. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "core/eval/derive.h"
#include "core/eval/lower.h"
#include "core/map/rules.h"
#include "core/wide.h"

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes);

static const XDType SCALARS[] = {XM_F32, XM_F32, XM_F32, XM_BF16, XM_I8, XM_BOOL, XM_F64, XM_U64, XM_C64};

static void check_arguments(const Program *program, int s) {
    const Step *step = &program->step[s];
    bool converts = step->action == STORE || step->action == FORMULA_COPY;
    assert(converts || step->dtype == wide_of(step->dtype));
    assert(converts || step->action == LOAD || formula_takes(step->action, step->dtype));
    for (int i = 0; i < argument_count_of(step->action); i++) {
        const Step *argument = &program->step[step->argument[i]];
        assert(argument < step && argument->action != STORE);
        assert(converts || wide_of(argument->dtype) == step->dtype);
        assert(i < input_count_of(step->action) || argument->action == FORMULA_CONSTANT);
    }
}

/* Returns whether it is real. */
static bool check_program(const Program *program) {
    bool is_real = true;
    assert(program->count <= MAX_STEPS);
    for (int s = 0; s < program->count; s++) {
        const Step *step = &program->step[s];
        check_arguments(program, s);
        if (step->action == LOAD && step->operand != GRADIENT)
            assert(SCALARS[step->operand] == XM_BOOL || wide_of(SCALARS[step->operand]) == step->dtype);
        is_real &= !scalar_is_complex(step->dtype);
    }
    return is_real;
}

static void check_refusal(const char *text) {
    const char *message = noted_cause()->text;
    assert(strncmp(message, "at column ", 10) == 0);
    size_t column = strtoul(message + 10, NULL, 10);
    assert(column >= 1 && column <= strlen(text) + 1);
    for (; *message; message++)
        assert(*message >= ' ' && *message <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes) {
    static Syntax syntax;
    static Step steps[MAX_STEPS];
    char *text = strndup((const char *)input, bytes);
    Program program = {steps};
    Program derived = {NULL};
    if (parse_formula(text, COUNT_OF(SCALARS), &syntax) != XM_OK ||
        lower_formula(&syntax, SCALARS, &program) != XM_OK) {
        check_refusal(text);
    } else if (check_program(&program)) {
        XStatus status = derive_program(&program, 1U << 6 | 0xf, SCALARS, &derived);
        assert(status == XM_OK);
        check_program(&derived);
    }
    free(derived.step);
    free(text);
    return 0;
}
