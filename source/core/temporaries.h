/* The views, copies and workspace that an operation makes on its way, and releases together. */
#ifndef XMEM_CORE_TEMPORARIES_H
#define XMEM_CORE_TEMPORARIES_H

#include "tensor/tensor.h"

/* An SVD makes the most, some 25. */
enum { MOST_TEMPORARIES = 32 };

/* It is empty once its count is 0. */
typedef struct {
    size_t count;
    XTensor *at[MOST_TEMPORARIES];
} Temporaries;

/* Passes on a tensor that has just been made, or NULL. */
static inline XTensor *temporaries_keep(Temporaries *temporaries, XTensor *tensor) {
    if (tensor)
        temporaries->at[temporaries->count++] = tensor;
    return tensor;
}

/* Hands one of them back to the caller. */
static inline void temporaries_spare(Temporaries *temporaries, const XTensor *tensor) {
    for (size_t i = 0; i < temporaries->count; i++)
        if (temporaries->at[i] == tensor)
            temporaries->at[i] = NULL;
}

static inline void temporaries_release(Temporaries *temporaries) {
    while (temporaries->count > 0)
        xm_release(temporaries->at[--temporaries->count]);
}

#endif
