/* The product of a spec's terms, summed over the labels that its result lacks. */
#ifndef XMEM_CORE_EINSUM_CONTRACT_H
#define XMEM_CORE_EINSUM_CONTRACT_H

#include "core/einsum/spec.h"

/* As xm_einsum, for terms of a dtype that it takes. */
XTensor *spec_contract(const Spec *spec, XMem *pool);

#endif
