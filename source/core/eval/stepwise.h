/* A formula with sparse tensors, as its separate calls. Each of those knows what keeps zeros zero. */
#ifndef XMEM_CORE_EVAL_STEPWISE_H
#define XMEM_CORE_EVAL_STEPWISE_H

#include "core/eval/program.h"
#include "tensor/tensor.h"

/* For a program with one store, and inputs that broadcast. The result has the pool and the lanes that one of
 * `first` would, and belongs to no scope. */
XTensor *program_run_stepwise(const Program *program, const XTensor *const *inputs, const XTensor *first);

#endif
