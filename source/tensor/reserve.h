/* Calls that write in many steps, and must not fail between them for want of room. */
#ifndef XMEM_TENSOR_RESERVE_H
#define XMEM_TENSOR_RESERVE_H

#include "tensor/excerpt.h"

enum { MOST_COLUMNS = MOST_EXCERPTS };

/* The steps are the rows of some lists. A step acquires the tensors of its row that are not NULL. */
typedef struct {
    size_t rows;
    XTensor *const *lists[MOST_COLUMNS]; /* NULL for a column that is not used */
    unsigned written;                    /* a bit for each column */
    const XTensor *common;               /* to all rows; may be NULL */
    bool may_excerpt; /* the work is element-wise, so a row that does not fit may go by excerpts */

    /* The rest is its own. */
    bool has_stages;
    struct Claim *claims;
    void *tree; /* the same by their pools */
} Reservation;

/* Parts what will be written from its clones, and makes sure of the room for each row in every tier, so that
 * too little shows before any value changes. reservation_end follows a success, once all is written. */
XStatus reservation_begin(Reservation *reservation);
void reservation_end(Reservation *reservation);

/* The stage for a row that goes by excerpts; NULL for one that is acquired as a whole. */
const Stage *reservation_stage(const Reservation *reservation, const Use *row, size_t count);

/* Rows that are acquired together. In a pool that spills, small groups travel while others are worked on.
 * Zeroed, it is empty. */
typedef struct {
    uint64_t mark;
    double share; /* of what the pools let it have */
    size_t pools; /* that spill */
} Group;

/* Adds a row, and tells whether it should have been. An empty group takes any. */
bool group_add(Group *group, const Use *row, size_t count);

/* The bytes that a group may have in a pool that spills. */
static inline size_t group_bytes(const XMem *pool) {
    return min_size(pool->traits.limit / 32, 64 * MIB);
}

#endif
