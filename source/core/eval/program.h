/* A formula as both back ends run it: steps without branches, each of which gives one value for an element,
 * from those of earlier steps. */
#ifndef XMEM_CORE_EVAL_PROGRAM_H
#define XMEM_CORE_EVAL_PROGRAM_H

#include <stdbool.h>

#include "core/kernels/map.h"
#include "core/map/formula.h"
#include "xmem/eval.h"

enum { LETTERS = 26, MAX_ARGUMENTS = 3 };

/* A character makes at most one term, and at most four steps, with those of its gradient. */
enum { MAX_TERMS = XM_MAX_FORMULA_LENGTH, MAX_STEPS = 4 * MAX_TERMS + LETTERS };

/* What a step does is a FormulaId or one of these. Of the formulas, CONSTANT gives its number, and COPY
 * rounds or wraps a value of any wide type to its dtype. The arguments of any other have the step's own wide
 * type: its inputs, and then a CONSTANT for each of its numbers. */
enum { LOAD = UINT8_MAX - 1, STORE };

typedef struct {
    uint8_t action;
    uint8_t dtype; /* a wide type's, but for COPY and STORE */
    uint16_t argument[MAX_ARGUMENTS];
    union {
        double number;
        int64_t operand; /* of LOAD and STORE, else 0 */
    };
} Step;

/* Its stores come last. */
struct Program {
    Step *step;
    int count;
};

/* The arguments without the numbers, and with them. */
int input_count_of(int action);
int argument_count_of(int action);

/* As xm_NAME has it. */
const char *formula_name(FormulaId formula);

/* Whether two steps are the same, but perhaps for their numbers. */
static inline bool steps_match(const Step *a, const Step *b) {
    return a->action == b->action && a->dtype == b->dtype && a->argument[0] == b->argument[0] &&
           a->argument[1] == b->argument[1] && a->argument[2] == b->argument[2] &&
           (a->action == FORMULA_CONSTANT || a->operand == b->operand);
}

/* Returns the place of a step, which is appended unless an earlier one has the same value. Constants are
 * never merged, so that other numbers give a matching program. */
uint16_t program_add(Program *program, Step step);

/* Appends the store of a value as a dtype. */
void program_store(Program *program, uint16_t value, XDType scalar, int operand);

/* Drops the steps that no store needs. */
void program_prune(Program *program);

/* A bit for each operand that is loaded, or that is stored. */
uint32_t program_operands(const Program *program, int action);

#endif
