/* A label is the name of a storage, with the dtype and shape of the tensor through which it was given.
 * Nothing leads from a block to its storages, so a report finds them through the list of all labels. */
#ifndef XMEM_TENSOR_LABEL_H
#define XMEM_TENSOR_LABEL_H

#include "base/ring.h"
#include "xmem/tensor.h"

typedef struct Label {
    Ring link;
    struct Storage *storage;
    struct Storage *mirror; /* for whoever has locked the list */
    const char *name;       /* it lies behind the dimensions */
    XDType dtype;
    int rank;
    int64_t dims[];
} Label;

/* One that is in no list yet, or NULL. */
Label *label_new(struct Storage *storage, const char *name, XDType dtype, int rank, const int64_t *dims);

/* Frees a storage's label, if it has one, and gives it another, unless that is NULL. */
void label_replace(Label **of_storage, Label *label);

/* Between these the list does not change, and its storages live. */
Ring *labels_lock(void);
void labels_unlock(void);

#endif
