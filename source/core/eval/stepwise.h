/* A formula with sparse tensors, as its separate calls. Each of those knows what keeps zeros zero. */
#ifndef XMEM_CORE_EVAL_STEPWISE_H
#define XMEM_CORE_EVAL_STEPWISE_H

#include "core/eval/program.h"
#include "tensor/tensor.h"

/* For a program with one store, and inputs that broadcast. The result has the pool and the lanes that one of
 * `first` would, and belongs to no scope. An open tape records each call. */
XTensor *stepwise_new(const Program *program, const XTensor *const *inputs, const XTensor *first);

/* The last call writes into `dst`, which has been checked. None is recorded. */
XStatus stepwise_into(XTensor *dst, const Program *program, const XTensor *const *inputs,
                      const XTensor *first);

#endif
