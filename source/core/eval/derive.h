/* A program for the gradients of another's operands. */
#ifndef XMEM_CORE_EVAL_DERIVE_H
#define XMEM_CORE_EVAL_DERIVE_H

#include "base/error.h"
#include "core/eval/program.h"

/* The operand after the letters. */
enum { GRADIENT = LETTERS };

/* For a program of lower_formula without complex numbers. The new one loads letters and GRADIENT, which is
 * the result's. It stores a gradient, under its letter, for each of the `wanted` ones on which the result
 * depends by a slope. Its steps are for free(), also after a failure. */
XStatus derive_program(const Program *program, uint32_t wanted, const XDType *scalars, Program *derived);

#endif
