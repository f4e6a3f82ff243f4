/* The pools that the library finds by itself. */
#ifndef XMEM_POOL_DEFAULTS_H
#define XMEM_POOL_DEFAULTS_H

#include "buffer/pool.h"

/* The device's default pool, and its foreign one; NULL, with a cause, if it cannot be made. Once there is a
 * foreign one, pool_default cannot fail. */
XMem *pool_default(const Device *device);
XMem *pool_foreign(const Device *device);

/* The pool that the calling thread has named for its results on the device, or NULL. */
XMem *pool_for_results(const Device *device);

#endif
