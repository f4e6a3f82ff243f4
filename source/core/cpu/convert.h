/* Converting arrays on the host. */
#ifndef XMEM_CORE_CPU_CONVERT_H
#define XMEM_CORE_CPU_CONVERT_H

#include <stdint.h>

#include "xmem/dtype.h"

/* Each copies `count` numbers between an array of a wide type of wide.h and scalars of any type, `stride`
 * apart. Widening takes booleans, the dtypes that the type is wide for, and for u64 all integers. */
void widen_array(XDType wide, void *to, XDType scalar, const void *from, int64_t stride, int64_t count);
void narrow_array(XDType scalar, void *to, int64_t stride, XDType wide, const void *from, int64_t count);

#endif
