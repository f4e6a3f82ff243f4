/* The last steps of every dense product. */
#ifndef XMEM_CORE_LINALG_PRODUCT_H
#define XMEM_CORE_LINALG_PRODUCT_H

#include "core/blas.h"
#include "core/call.h"

/* What this thread has last told xm_allow_tf32. */
bool tf32_is_allowed(void);

/* Makes c = alpha a b + beta c of a KERNEL_PRODUCT that has these three operands, in as few calls of a BLAS
 * as their strides allow. Returns the bytes of workspace to add as the fourth, or 0. */
size_t product_plan(Call *call, double alpha, double beta);

#endif
