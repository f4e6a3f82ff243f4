/* A transfer with a disk on a side, cut into runs of sectors that each take one request. */
#ifndef XMEM_TRANSFER_SECTORS_H
#define XMEM_TRANSFER_SECTORS_H

#include "device/disk.h"
#include "transfer/transfer.h"

enum { REQUEST_BYTES = MIB, REQUEST_PARTS = 128 };

/* For one thread. The second half serves where both sides are disks. */
enum { BOUNCE_BYTES = 2 * REQUEST_BYTES + SECTOR };

/* Parts that follow each other on the disk that is written, or else on the one that is read. */
typedef struct {
    uintptr_t begin, end;
    size_t count;
    Piece parts[REQUEST_PARTS];
} Sectors;

/* Takes the next one from the front of the transfer's pieces, of which one is left. */
void sectors_cut(Sectors *run, Transfer *transfer);

/* Returns when it has arrived. `bounce` is aligned to a sector. */
XStatus sectors_copy(const Sectors *run, const Transfer *transfer, char *bounce);

#endif
