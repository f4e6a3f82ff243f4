#include "heap.h"

#include <malloc.h>
#include <stdatomic.h>

#include "base/resident.h"
#include "base/size.h"

static atomic_size_t after_trim;

void heap_trim(void) {
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
    after_trim = resident_read().own_bytes;
}

/* Pages that are given back must be faulted in again, and most are wanted again at once. So the heap is
 * trimmed only when the process has grown by a margin since the last time. */
void heap_note_freed(size_t bytes) {
    static atomic_size_t unchecked;
    if (atomic_fetch_add(&unchecked, bytes) + bytes < 4 * MIB)
        return;
    unchecked = 0;
    if (resident_read().own_bytes > after_trim + max_size(after_trim / 32, 16 * MIB))
        heap_trim();
}
