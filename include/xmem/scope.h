/* Scopes release a loop's temporaries in one call. */
#ifndef XMEM_SCOPE_H
#define XMEM_SCOPE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef size_t XScope;

/* Opens a scope on the calling thread. It owns the tensors that this thread makes until it ends. Outside all
 * scopes the caller owns what it makes. What the library itself retains belongs to no scope. */
XScope xm_scope_begin(void);

/* Ends the scope and those inside it, and releases their tensors. A thread's scopes also end with it.
 * One that has ended already, or is another thread's, is XM_ERR_ARGUMENT in xm_last_status, and nothing ends.
 * 0 is no scope, and is ignored. */
void xm_scope_end(XScope scope);

/* Hands the tensor to the scope that encloses its own, or to the caller if there is none. Returns it. */
XTensor *xm_keep(XTensor *tensor);

/* Takes the tensor out of all scopes, as before passing it to another thread. Returns it. */
XTensor *xm_detach(XTensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
