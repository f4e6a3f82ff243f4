/* For rules that give a sparse matrix a gradient only at its entries. */
#ifndef XMEM_CORE_SPARSE_CSR_H
#define XMEM_CORE_SPARSE_CSR_H

#include "core/grad/rule.h"

/* The rule of xm_from_csr, whose input is the values. It has saved the result. */
Backward from_csr_backward;

/* The keys of a sparse tensor, as a new vector in the rule's scope. */
XTensor *keys_of(const XTensor *sparse, XMem *pool);

#endif
