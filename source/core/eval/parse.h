/* From a formula's text to its terms. */
#ifndef XMEM_CORE_EVAL_PARSE_H
#define XMEM_CORE_EVAL_PARSE_H

#include "base/error.h"
#include "core/eval/program.h"

/* A term is a step whose arguments are terms, and which has a dtype only if it is a cast, or a number that C
 * would take for a float. A letter is a LOAD. Each follows its arguments and is the argument of one other,
 * but for the last. */
typedef struct {
    int count;
    uint32_t letters; /* a bit for each that is named */
    Step term[MAX_TERMS];
    uint16_t column[MAX_TERMS];
} Syntax;

/* For a user's text, with so many operands. */
XStatus parse_formula(const char *text, size_t operand_count, Syntax *syntax);

/* For the library's own, which may name all letters, and the formulas of gradients too. */
XStatus parse_rule(const char *text, Syntax *syntax);

#define fail_at(status, column, format, ...) fail(status, "at column %d, " format, column, __VA_ARGS__)

#endif
