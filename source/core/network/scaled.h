/* Tensors whose values may lie beyond their dtype's range. */
#ifndef XMEM_CORE_NETWORK_SCALED_H
#define XMEM_CORE_NETWORK_SCALED_H

#include "xmem/tensor.h"

/* Multiplies a tensor, if there is one, by 2^exponent, which a double need not hold. Zeros stay zeros. */
XStatus scale_by_power(XTensor *tensor, double exponent);

/* It stands for the tensor times 2^exponent. Zeros have -infinity, so that they outweigh nothing. */
typedef struct {
    XTensor *tensor;
    double exponent;
} Scaled;

void scaled_release(Scaled *scaled);

/* Brings the largest element near 1. It waits for a GPU. */
XStatus scaled_normalize(Scaled *scaled);

/* Takes the addend over. The larger exponent stays. */
XStatus scaled_add(Scaled *sum, Scaled addend);

/* Takes the addend over, or passes on the failure of one that is NULL. */
XStatus scaled_add_to(XTensor *sum, Scaled addend);

#endif
