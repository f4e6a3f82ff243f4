/* The form of a formula's kernel: all that it is compiled for, beside the program's steps. Sizes, strides,
 * addresses and numbers are its arguments. */
#ifndef XMEM_CORE_EVAL_CUDA_FORM_H
#define XMEM_CORE_EVAL_CUDA_FORM_H

#include "core/eval/cuda/way.h"
#include "core/kernel.h"

/* It has no padding, and zeros past its operands. */
typedef struct {
    uint16_t threads;   /* of a block */
    uint8_t pack, rows; /* a thread takes so many packs of so many elements */
    uint8_t rank;
    uint8_t tile_packs; /* in a row of a tile; 0 without tiles */
    uint8_t results, operands;
    uint8_t dtype[MAX_OPERANDS];
    uint8_t way[MAX_OPERANDS];
} Form;

/* Also lists the call's axes as the kernel has them: the last one, the other one of a tile, and the rest. */
Form form_of(const KernelCall *call, int axes[XM_MAX_RANK]);

#endif
