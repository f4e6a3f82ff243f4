/* Arrays that are freed together, so that whoever makes many checks for failure once. */
#ifndef XMEM_CORE_PATH_ARRAYS_H
#define XMEM_CORE_PATH_ARRAYS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

typedef union ArrayHead {
    union ArrayHead *earlier;
    max_align_t alignment;
} ArrayHead;

typedef struct {
    ArrayHead *latest;
    bool has_failed;
} Arrays;

/* Zeroed, or NULL. */
static inline void *arrays_add(Arrays *arrays, size_t count, size_t size) {
    ArrayHead *head = calloc(1, sizeof *head + count * size);
    if (!head) {
        arrays->has_failed = true;
        return NULL;
    }
    head->earlier = arrays->latest;
    arrays->latest = head;
    return head + 1;
}

#define ADD_ARRAY(arrays, pointer, count) ((pointer) = arrays_add(arrays, (size_t)(count), sizeof *(pointer)))

static inline void arrays_free(Arrays *arrays) {
    while (arrays->latest) {
        ArrayHead *head = arrays->latest;
        arrays->latest = head->earlier;
        free(head);
    }
}

#endif
