/* A thread's scopes. */
#ifndef XMEM_TENSOR_SCOPE_H
#define XMEM_TENSOR_SCOPE_H

#include "tensor/tensor.h"

/* Takes the tensor out of its scope, if it is in one. Under the ledger's lock. */
static inline void scope_forget(XTensor *tensor) {
    ScopeLink *link = &tensor->link;
    if (link->newer) {
        link->newer->older = link->older;
        link->older->newer = link->newer;
        *link = (ScopeLink){0};
    }
}

#endif
