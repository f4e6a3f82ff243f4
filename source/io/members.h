/* The bodies that a load wants, and how they get from their files into a pool. */
#ifndef XMEM_IO_MEMBERS_H
#define XMEM_IO_MEMBERS_H

#include "buffer/move.h"
#include "io/meter.h"
#include "io/overlay.h"

/* A body on its way, or several that are laid over each other. */
typedef struct {
    const Item *item;       /* the first that asked for it */
    const Overlay *overlay; /* of dense items, or NULL */
    XTensor *whole;         /* without data so far */
    char *data;
} Member;

typedef struct {
    const XFile *file;
    Meter *meter;
    bool spares_cache; /* it leaves nothing in the page cache */
    Piece *pieces;     /* two for each tensor */
    Move *move;
} Reading;

/* ---- members.c ---- */

/* Fills the members' `data`, which are the blocks of the move. It sorts them. */
XStatus members_read(const Reading *reading, Member *members, size_t count);

/* ---- tiers.c ---- */

/* The pool on disk in which the tiers below this one end, or NULL. */
XMem *disk_below(const XMem *pool);

/* Gives the members' tensors their data, in `to` or spilled from it. It puts them in another order. */
XStatus members_place(const Reading *reading, Member *members, size_t count, XMem *to, bool rereads);

/* ---- reread.c ---- */

/* If the member's data is one stretch of its file as it stands, makes that its buffer in a pool on disk. */
XStatus member_leave_in_file(const Reading *reading, const Member *member, XMem *disk, bool *is_left);

#endif
