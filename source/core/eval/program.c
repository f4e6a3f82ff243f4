#include "core/eval/program.h"

#include <string.h>

#include "core/map/rules.h"

int input_count_of(int action) {
    return action == LOAD ? 0 : action == STORE ? 1 : formulas[action].inputs;
}

int argument_count_of(int action) {
    switch (action) {
    case FORMULA_AFFINE:
    case FORMULA_CLIP:
        return input_count_of(action) + 2;
    case FORMULA_SCALE:
    case FORMULA_ADD_SCALED:
    case FORMULA_MASK:
    case FORMULA_LEAKY_RELU:
    case FORMULA_LEAKY_RELU_BACKWARD:
        return input_count_of(action) + 1;
    default:
        return input_count_of(action);
    }
}

const char *formula_name(FormulaId formula) {
#define NAME(ID, name, ...) [FORMULA_##ID] = #name,
    static const char *const names[] = {FLOAT_FORMULAS(NAME, )};
#undef NAME
    return names[formula];
}

uint16_t program_add(Program *program, Step step) {
    /* Its twin would follow its arguments too. */
    int first = 0;
    for (int i = 0; i < MAX_ARGUMENTS; i++)
        first = step.argument[i] > first ? step.argument[i] : first;
    for (int s = first; s < program->count && step.action != FORMULA_CONSTANT; s++)
        if (steps_match(&program->step[s], &step))
            return (uint16_t)s;
    program->step[program->count] = step;
    return (uint16_t)program->count++;
}

void program_store(Program *program, uint16_t value, XDType scalar, int operand) {
    const Step *last = &program->step[value];
    bool is_cast_anyway = last->action == FORMULA_COPY && last->dtype == scalar;
    program_add(
        program,
        (Step){STORE, (uint8_t)scalar, {is_cast_anyway ? last->argument[0] : value}, .operand = operand});
}

void program_prune(Program *program) {
    uint16_t place[MAX_STEPS]; /* at first, whether it is needed */
    memset(place, 0, (size_t)program->count * sizeof *place);
    for (int s = program->count - 1; s >= 0; s--) {
        const Step *step = &program->step[s];
        place[s] |= step->action == STORE;
        for (int i = 0; place[s] && i < argument_count_of(step->action); i++)
            place[step->argument[i]] = true;
    }
    uint16_t kept = 0;
    for (int s = 0; s < program->count; s++) {
        if (!place[s])
            continue;
        Step step = program->step[s];
        for (int i = 0; i < argument_count_of(step.action); i++)
            step.argument[i] = place[step.argument[i]];
        place[s] = kept;
        program->step[kept++] = step;
    }
    program->count = kept;
}

uint32_t program_operands(const Program *program, int action) {
    uint32_t operands = 0;
    for (int s = 0; s < program->count; s++)
        if (program->step[s].action == action)
            operands |= 1U << program->step[s].operand;
    return operands;
}
