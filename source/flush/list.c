/* Lists of tensors. */
#include <stdlib.h>

#include "base/workers.h"
#include "flush/flush.h"

static const size_t LONG_LIST = 3000;
static const size_t TENSORS_A_TASK = 320;
static const size_t LIST_THREADS = 12;

XStatus list_check_present(const char *call, XTensor *const *tensors, size_t count) {
    if (!tensors && count > 0)
        return report_status(call, fail(XM_ERR_ARGUMENT, "the list of %zu tensors is NULL", count));
    for (size_t i = 0; i < count; i++)
        if (!tensors[i])
            return publish_missing(call);
    return XM_OK;
}

XStatus list_check_live(XTensor *const *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tensors[i]->released && fail_released(tensors[i]) != XM_OK)
            return fail(XM_ERR_ARGUMENT, "at place %zu of the list, %s", i, noted_cause()->text);
    return XM_OK;
}

XStatus list_check(const char *call, XTensor *const *tensors, size_t count) {
    TRY(list_check_present(call, tensors, count));
    return report_status(call, list_check_live(tensors, count));
}

XTensor **list_new(size_t count) {
    XTensor **tensors = calloc(max_size(count, 1), sizeof(XTensor *));
    if (!tensors)
        (void)fail_records();
    return tensors;
}

void list_release(XTensor **tensors, size_t count) {
    if (!tensors)
        return;
    ledger_lock();
    for (size_t i = 0; i < count; i++)
        if (tensors[i])
            tensor_drop(tensors[i]);
    ledger_unlock();
    free(tensors);
}

XTensor **list_wholes(XTensor *const *tensors, size_t count, size_t *distinct) {
    XTensor **wholes = list_new(count);
    *distinct = 0;
    if (!wholes)
        return NULL;
    ledger_lock();
    uint64_t mark = ledger_new_marks(1);
    for (size_t i = 0; i < count; i++) {
        if (storage_claim(storage_root(tensors[i]->storage), mark, mark))
            wholes[(*distinct)++] = tensors[i];
    }
    ledger_unlock();
    for (size_t i = 0; i < *distinct; i++) {
        wholes[i] = tensor_whole(wholes[i]);
        if (!wholes[i]) {
            list_release(wholes, i);
            return NULL;
        }
    }
    return wholes;
}

void list_for(size_t count, void (*body)(void *context, size_t begin, size_t end), void *context) {
    workers_for_some(count < LONG_LIST ? 1 : LIST_THREADS, count, TENSORS_A_TASK, body, context);
}

XStatus fail_locked(const XTensor *tensor, size_t place, const char *consequence) {
    return fail(XM_ERR_IN_USE, "tensor %zu of the list, %s, is locked, so %s", place,
                tensor_text(tensor).text, consequence);
}
