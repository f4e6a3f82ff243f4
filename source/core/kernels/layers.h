/* The kernels of layers. layers/logits.h describes those of xm_linear_cross_entropy, and layers/rotary.h that
 * of xm_rotary. */
#ifndef XMEM_CORE_KERNELS_LAYERS_H
#define XMEM_CORE_KERNELS_LAYERS_H

#define LAYERS_KERNELS(X)               \
    X(SURVEY_LOGITS, survey_logits)     \
    X(LOGITS_GRADIENT, logits_gradient) \
    X(ROTARY, rotary)

#endif
