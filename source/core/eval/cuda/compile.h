/* Compiling a formula's kernel. This needs no GPU. */
#ifndef XMEM_CORE_EVAL_CUDA_COMPILE_H
#define XMEM_CORE_EVAL_CUDA_COMPILE_H

#include "core/eval/cuda/form.h"
#include "core/eval/program.h"

#define KERNEL_NAME "formula_kernel"

typedef struct {
    char *image; /* machine code, or PTX for a GPU that NVRTC does not know; for free() */
    size_t bytes;
    int generation; /* that it is for, such as 90 */
} Compiled;

XStatus compile_kernel(const Form *form, const Program *program, int generation, Compiled *compiled);

#endif
