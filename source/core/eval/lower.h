/* From a formula's terms to its program: the rules for dtypes, and the conversions that they call for. */
#ifndef XMEM_CORE_EVAL_LOWER_H
#define XMEM_CORE_EVAL_LOWER_H

#include "core/eval/parse.h"

/* `scalars` has the dtype of each letter that is named, and of the first one. The program has room for
 * MAX_STEPS. It loads operands by their letters, and its last step stores the result, as operand 0. */
XStatus lower_formula(const Syntax *syntax, const XDType *scalars, Program *program);

#endif
