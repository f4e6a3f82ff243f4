#include "tensor/list.h"

#include <stdlib.h>

#include "base/workers.h"
#include "tensor/shard.h"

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
    Storage *dead = NULL;
    for (size_t i = 0; i < count; i++) {
        ASSERT(!tensors[i] || tensors[i]->shard == 0);
        if (tensors[i])
            handle_release(tensors[i], &dead);
    }
    storages_destroy(dead);
    free(tensors);
}

XTensor **list_wholes(XTensor *const *tensors, size_t count, size_t *distinct) {
    XTensor **wholes = list_new(count);
    *distinct = 0;
    if (!wholes)
        return NULL;
    uint64_t mark = marks_new(1);
    for (size_t i = 0; i < count; i++) {
        if (storage_claim(storage_root(tensors[i]->storage), mark, mark))
            wholes[(*distinct)++] = tensors[i];
    }
    for (size_t i = 0; i < *distinct; i++) {
        wholes[i] = tensor_whole(wholes[i]);
        if (!wholes[i]) {
            list_release(wholes, i);
            return NULL;
        }
    }
    return wholes;
}

typedef struct {
    ListPart *part;
    void *context;
    Latch lock; /* guards the sum */
    Tally sum;
} Pass;

static void run_part(void *context, size_t begin, size_t end) {
    Pass *pass = context;
    Tally tally = {0};
    pass->part(pass->context, begin, end, &tally);
    latch_lock(&pass->lock);
    pass->sum.count += tally.count;
    pass->sum.bytes += tally.bytes;
    fence_join(&pass->sum.earlier, &tally.earlier);
    latch_unlock(&pass->lock);
}

Tally list_pass(const XMem *a, const XMem *b, size_t count, ListPart *part, void *context) {
    Pass pass = {part, context};
    buffers_lock_both(a, b);
    if (count < LONG_LIST)
        part(context, 0, count, &pass.sum);
    else
        workers_for_some(LIST_THREADS, count, TENSORS_A_TASK, run_part, &pass);
    buffers_unlock_both(a, b);
    return pass.sum;
}

XStatus fail_locked(const XTensor *tensor, size_t place, const char *consequence) {
    return fail(XM_ERR_IN_USE, "tensor %zu of the list, %s, is locked, so %s", place,
                tensor_text(tensor).text, consequence);
}
