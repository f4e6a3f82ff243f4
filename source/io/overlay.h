/* Stored tensors that were saved tied, laid over each other again. The file's word that they agree where they
 * meet is not taken, since another program may have changed one of them and kept the metadata. */
#ifndef XMEM_IO_OVERLAY_H
#define XMEM_IO_OVERLAY_H

#include "io/catalog.h"

/* Distinct items of one group, by rising offset, each of which begins before those before it have ended. */
typedef struct {
    const Item **items;
    size_t count;
    int64_t begin, end; /* in elements of the group's memory */
} Overlay;

/* Whether one memory can hold exactly what the file holds for each. */
XStatus overlay_check(const Overlay *overlay, const Input *input, bool *agrees);

/* For dense items: whether stretches of the file make up all of that memory. If so, and there is a transfer
 * from the file, they are added to it, at most one for each item. */
bool overlay_add_stretches(const Overlay *overlay, Transfer *transfer, char *to);

/* For dense items: one whose bytes in the file are all of that memory, or NULL. */
const Item *overlay_whole(const Overlay *overlay);

/* For dense items: that memory on the host, with zeros in its gaps. The caller frees it, after a failure too.
 */
XStatus overlay_assemble(const Overlay *overlay, const Input *input, char **image);

/* Drops from the page cache what checking or assembling has brought into it. */
void overlay_forget(const Overlay *overlay, const Input *input);

static inline size_t overlay_bytes(const Overlay *overlay) {
    return (size_t)(overlay->end - overlay->begin) * xm_dtype_size(overlay->items[0]->dtype);
}

#endif
