/* Invariants, stated where they must hold. The suites and the sanitized builds check them; no other build
 * evaluates the condition. */
#ifndef XMEM_BASE_ASSERT_H
#define XMEM_BASE_ASSERT_H

#ifdef XMEM_ASSERTIONS
#undef NDEBUG
#include <assert.h>
#define ASSERT(condition) assert(condition)
#else
#define ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
