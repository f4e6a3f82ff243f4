/* Running a program on tensors. */
#ifndef XMEM_CORE_EVAL_RUN_H
#define XMEM_CORE_EVAL_RUN_H

#include "core/eval/program.h"
#include "tensor/tensor.h"

/* Both lists are indexed by the steps' operands, which it numbers anew. The results have one shape, to which
 * the inputs broadcast. An input lies apart from the results, or is the only one. */
XStatus program_run(Program *program, XTensor *const *results, const XTensor *const *inputs);

#endif
