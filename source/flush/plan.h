/* The plan of a flush: what moves, from where, and what follows without a copy. */
#ifndef XMEM_FLUSH_PLAN_H
#define XMEM_FLUSH_PLAN_H

#include "tensor/tensor.h"
#include "transfer/transfer.h"

/* A storage whose bytes are copied into the new block. The plan holds its source. */
typedef struct {
    Storage *storage;
    Buffer *source;
    Buffer *record; /* for its new place: the source's own if nothing else needs that, else NULL until made */
    const char *from;
    uint32_t padding;
    uint32_t route;
} Member;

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
    Member *members;
    Follower *followers;
    size_t *bytes;  /* of each member */
    Block **blocks; /* room for one a member */
    Piece *pieces;  /* the same */
    Route routes[2 * MAX_DEVICES];
} Plan;

/* After a success, plan_commit or plan_abandon ends the plan. */
XStatus plan_make(Plan *plan, XTensor *const *tensors, size_t count, XMem *to);

/* Gives the members the records that they lack. */
XStatus plan_make_records(Plan *plan);

/* Moves every member into its block of `blocks`, and frees the sources behind their routes. It cannot fail.
 */
void plan_commit(Plan *plan);
void plan_abandon(Plan *plan);

#endif
