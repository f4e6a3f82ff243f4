/* Contracting under a tape. */
#ifndef XMEM_CORE_NETWORK_RECORD_H
#define XMEM_CORE_NETWORK_RECORD_H

#include "core/network/routine.h"

/* Runs the slices as operations that the tape records. The result belongs to the thread's scope, as does much
 * else. */
XTensor *plan_record(const Tree *tree, XTensor *const *operands, const SliceRange *range);

#endif
