/* The kernels of xm_linear_cross_entropy, which layers/logits.h describes. */
#ifndef XMEM_CORE_KERNELS_LAYERS_H
#define XMEM_CORE_KERNELS_LAYERS_H

#define LAYERS_KERNELS(X)           \
    X(SURVEY_LOGITS, survey_logits) \
    X(LOGITS_GRADIENT, logits_gradient)

#endif
