/* Operations. By default the result lies in the first argument's pool. */
#ifndef XMEM_OPS_H
#define XMEM_OPS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

XTensor *xm_add(const XTensor *a, const XTensor *b);    /* broadcasts as NumPy does */
XTensor *xm_matmul(const XTensor *a, const XTensor *b); /* batches as NumPy does; either side may be sparse */

#ifdef __cplusplus
}
#endif

#endif
