/* A circular, doubly linked list. Its head is a link like the others, and a link in no list is a ring alone.
 */
#ifndef XMEM_BASE_RING_H
#define XMEM_BASE_RING_H

#include <stdbool.h>

typedef struct Ring {
    struct Ring *older, *newer;
} Ring;

static inline void ring_init(Ring *ring) {
    *ring = (Ring){ring, ring};
}

static inline bool ring_is_empty(const Ring *ring) {
    return ring->newer == ring;
}

static inline void ring_remove(Ring *link) {
    link->older->newer = link->newer;
    link->newer->older = link->older;
    ring_init(link);
}

/* Makes a link that is in no list the newest. */
static inline void ring_append(Ring *ring, Ring *link) {
    *link = (Ring){ring->older, ring};
    ring->older = ring->older->newer = link;
}

/* From the oldest on, for records that begin with their link. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a type takes none */
#define RING_FOR_EACH(Type, record, ring)                                     \
    for (Type * (record) = (Type *)(ring)->newer; (Ring *)(record) != (ring); \
         (record) = (Type *)((Ring *)(record))->newer)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
