/* The last steps of every dense product. */
#ifndef XMEM_CORE_LINALG_PRODUCT_H
#define XMEM_CORE_LINALG_PRODUCT_H

#include "core/blas.h"
#include "core/call.h"

/* Makes c = alpha a b + beta c of a KERNEL_PRODUCT that has these three operands, in as few calls of a BLAS
 * as their strides allow. Returns the bytes of workspace to add as the fourth, or 0. */
size_t product_plan(Call *call, double alpha, double beta);

#endif
