/* The gradient of elements that were taken along an axis, by xm_take_along_axis or by a sort. */
#ifndef XMEM_CORE_INDEX_TAKE_ALONG_H
#define XMEM_CORE_INDEX_TAKE_ALONG_H

#include "core/grad/rule.h"

/* It has saved the indices, and its whole number is the axis. */
Backward take_along_backward;

#endif
