#include "tensor/label.h"

#include <stdlib.h>
#include <string.h>

#include "tensor/tensor.h"
#include "xmem/inspect.h"

static Label *newest;

const Label *label_newest(void) {
    return newest;
}

void label_remove(Storage *storage) {
    Label *label = storage->label;
    if (label->older)
        label->older->newer = label->newer;
    *(label->newer ? &label->newer->older : &newest) = label->older;
    storage->label = NULL;
    free(label);
}

static void attach(Label *label) {
    label->older = newest;
    if (newest)
        newest->newer = label;
    newest = label->storage->label = label;
}

static Label *label_new(const XTensor *tensor, const char *name) {
    size_t dims_bytes = (size_t)tensor->rank * sizeof(int64_t);
    size_t name_bytes = strlen(name) + 1;
    Label *label = malloc(sizeof *label + dims_bytes + name_bytes);
    if (!label)
        return NULL;
    *label = (Label){.storage = tensor->storage, .dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(label->dims, tensor_dims(tensor), dims_bytes);
    label->name = memcpy(label->dims + tensor->rank, name, name_bytes);
    return label;
}

XStatus xm_set_name(XTensor *tensor, const char *name) {
    if (!LIVE(tensor))
        return MISSING();
    Label *label = NULL;
    if (name && *name && !(label = label_new(tensor, name)))
        return REPORT(fail_records());
    ledger_lock();
    if (tensor->storage->label)
        label_remove(tensor->storage);
    if (label)
        attach(label);
    ledger_unlock();
    return XM_OK;
}

const char *xm_name(const XTensor *tensor) {
    return LIVE(tensor) && tensor->storage->label ? tensor->storage->label->name : "";
}
