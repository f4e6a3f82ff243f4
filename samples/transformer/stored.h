/* Bringing a file's tensors into the model's pool, with no more than a few MiB of them outside its tiers. */
#ifndef TRANSFORMER_STORED_H
#define TRANSFORMER_STORED_H

#include "tiers.h"

typedef struct {
    XFile *file;
    const Tiers *tiers;
    bool rereads;
} Stored;

/* These two take dense tensors, and complain if they fail. The second compares in the first one's dtype. */
XTensor *stored_load(Stored stored, const XFileEntry *entry, XDType dtype);
bool stored_compare(Stored stored, const XFileEntry *first, const XFileEntry *second, bool *differ);

#endif
