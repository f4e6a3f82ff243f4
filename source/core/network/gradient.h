/* A contraction on the tape. */
#ifndef XMEM_CORE_NETWORK_GRADIENT_H
#define XMEM_CORE_NETWORK_GRADIENT_H

#include "core/network/routine.h"

/* As RECORD, for the result of a run. */
XTensor *record_contraction(XTensor *result, const char *name, const Scheme *scheme, XTensor *const *operands,
                            const SliceRange *range);

#endif
