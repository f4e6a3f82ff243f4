#ifndef XMEM_CORE_TF32_H
#define XMEM_CORE_TF32_H

#include "xmem/ops.h"

/* What this thread has last told xm_allow_tf32. */
bool tf32_is_allowed(void);

#endif
