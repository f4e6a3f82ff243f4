/* Having freed memory leave the process. The C library keeps what lies between blocks that are in use. */
#ifndef XMEM_PYTHON_HEAP_H
#define XMEM_PYTHON_HEAP_H

#include <stddef.h>

/* Says that so many bytes have been freed. Any thread may call it, without the GIL. */
void heap_note_freed(size_t bytes);

void heap_trim(void);

#endif
