#include "heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/size.h"

/* Without mapped files. 0 if it is not known. */
static size_t resident_bytes(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file) ? line : NULL;
    fclose(file);
    size_t pages[3] = {0}; /* mapped, resident, and of those from files */
    for (size_t i = 0; rest && i < COUNT_OF(pages); i++)
        pages[i] = strtoull(rest, &rest, 10);
    return (pages[1] - pages[2]) * (size_t)sysconf(_SC_PAGESIZE);
}

static atomic_size_t after_trim;

void heap_trim(void) {
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
    after_trim = resident_bytes();
}

/* Pages that are given back must be faulted in again, and most are wanted again at once. So the heap is
 * trimmed only when the process has grown by a margin since the last time. */
void heap_note_freed(size_t bytes) {
    static atomic_size_t unchecked;
    if ((unchecked += bytes) < 4 * MIB)
        return;
    unchecked = 0;
    if (resident_bytes() > after_trim + max_size(after_trim / 32, 16 * MIB))
        heap_trim();
}
