/* What a formula's kernel and its launch must agree on. */
#ifndef XMEM_CORE_EVAL_CUDA_WAY_H
#define XMEM_CORE_EVAL_CUDA_WAY_H

#include <stdint.h>

/* How a thread reaches an operand's elements in its rows. */
typedef enum {
    ALONG,    /* one access for each row */
    REPEATED, /* one element stands for a row */
    STRIDED,  /* one access for each element */
    STAGED    /* likewise, but the block reads its tile by columns, and turns it in shared memory */
} Way;

/* The length of the last axis; and of a tile's other axis, or without tiles, of all others together. */
typedef struct {
    uint32_t columns, rows;
} Extent;

#endif
