/* A label is the name of a storage, with the dtype and shape of the tensor through which it was given.
 * Nothing leads from a block to its storages, so a report finds them through the list of all labels. The
 * ledger's lock guards that list. */
#ifndef XMEM_TENSOR_LABEL_H
#define XMEM_TENSOR_LABEL_H

#include "tensor/storage.h"

struct Label {
    Label *older, *newer;
    Storage *storage;
    const char *name; /* it lies behind the dimensions */
    XDType dtype;
    int rank;
    int64_t dims[];
};

/* The list runs from here along `older`. */
const Label *label_newest(void);

/* For a storage that has a label. */
void label_remove(Storage *storage);

#endif
