/* A thread's scopes. */
#ifndef XMEM_TENSOR_SCOPE_H
#define XMEM_TENSOR_SCOPE_H

#include "tensor/tensor.h"
#include "xmem/scope.h"

/* As xm_scope_begin, for the library's own use of public calls. What it and the scopes inside it are given
 * never reaches the user, and so pushes none of the user's handles out of the quarantine. */
XScope scope_begin_private(void);

#endif
