/* Memory for the small records that every new tensor needs. Each thread keeps some that it has given back, so
 * a loop that has run once does not call malloc again. */
#ifndef XMEM_BASE_RECORDS_H
#define XMEM_BASE_RECORDS_H

#include <stddef.h>

enum { LARGEST_RECORD = 640 };

/* NULL if there is no memory. A record is given back with the size that it was taken with, by any thread. */
void *record_take(size_t bytes);
void record_give(void *record, size_t bytes);

/* Frees what the calling thread has kept. */
void records_drop_spares(void);

#endif
