/* The plan of a flush: what moves, from where, and what follows without a copy. */
#ifndef XMEM_FLUSH_PLAN_H
#define XMEM_FLUSH_PLAN_H

#include "tensor/tensor.h"
#include "transfer/transfer.h"

/* A storage whose bytes are copied into the new block. The plan holds its source. */
typedef struct {
    Storage *storage;
    Buffer *source;
    Buffer *record; /* for its new place: the source's own if it vacates that, else NULL until one is made */
} Member;

/* Where a member's bytes come from. It is kept apart, since only this is read before the copies start. */
typedef struct {
    const char *address;
    XMem *vacates; /* the source's pool, if the member has the whole source to itself */
    uint32_t padding;
    uint32_t route;
} Origin;

/* A storage that takes over its own mirror, or goes with the member that it is a lazy clone of. */
typedef struct {
    Storage *storage;
    const Member *leader; /* NULL for the mirror */
} Follower;

/* All members that come from one kind of memory. */
typedef struct {
    Side from;
    Fence earlier;
    Stamp done;
} Route;

typedef struct {
    XMem *to;
    size_t block_bytes;
    size_t member_count, follower_count, route_count;
    bool all_vacate;
    Member *members;
    Origin *origins;
    size_t *bytes;  /* of each member */
    Block **blocks; /* room for one a member */
    Piece *pieces;  /* the same */
    Follower *followers;
    Route routes[2 * MAX_DEVICES];
} Plan;

/* For a list that is not empty. After a success, plan_commit or plan_abandon ends the plan. */
XStatus plan_make(Plan *plan, XTensor *const *tensors, size_t count, XMem *to);

/* Does all that can fail but the copies: gives each member a record, and its part of `block`. */
XStatus plan_prepare(Plan *plan, Block *block);

/* Moves every member into its part, and frees the sources behind their routes. It cannot fail. */
void plan_commit(Plan *plan);
void plan_abandon(Plan *plan);

#endif
