#include "tensor/label.h"

#include <stdlib.h>
#include <string.h>

#include "base/latch.h"

static Latch lock = {LOCK_LABELS};
static Ring labels = {&labels, &labels};

Ring *labels_lock(void) {
    latch_lock(&lock);
    return &labels;
}

void labels_unlock(void) {
    latch_unlock(&lock);
}

static void before_fork(void) {
    latch_lock(&lock);
}

static void in_child(void) {
    latch_unlock_in_child(&lock);
}

AT_FORK(LOCK_LABELS, before_fork, labels_unlock, in_child)

Label *label_new(struct Storage *storage, const char *name, XDType dtype, int rank, const int64_t *dims) {
    size_t dims_bytes = (size_t)rank * sizeof *dims;
    size_t name_bytes = strlen(name) + 1;
    Label *label = malloc(sizeof *label + dims_bytes + name_bytes);
    if (!label)
        return NULL;
    *label = (Label){.storage = storage, .dtype = dtype, .rank = rank};
    memcpy(label->dims, dims, dims_bytes);
    label->name = memcpy(label->dims + rank, name, name_bytes);
    return label;
}

void label_replace(Label **of_storage, Label *label) {
    latch_lock(&lock);
    Label *old = *of_storage;
    if (old)
        ring_remove(&old->link);
    if (label)
        ring_append(&labels, &label->link);
    *of_storage = label;
    latch_unlock(&lock);
    free(old);
}
