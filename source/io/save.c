/* The public calls that save. */
#include <stdlib.h>

#include "device/deferred_error.h"
#include "io/formats.h"
#include "io/message.h"
#include "io/save_queue.h"
#include "io/save_staging.h"
#include "tensor/list.h"

typedef struct {
    const char *path;
    const char *const *names;
    XTensor *const *tensors;
    size_t count;
    XSaveOptions options;
    bool is_npy;
} Order;

static XStatus check_path(const char *path) {
    return path ? XM_OK : fail(XM_ERR_ARGUMENT, "the path is NULL");
}

static XStatus make_draft(Draft *draft, const Order *order) {
    TRY(check_path(order->path));
    TRY(check_ending(order->path, order->is_npy ? NPY_ENDING : SAFETENSORS_ENDING));
    if (!order->is_npy)
        return draft_safetensors(draft, order->names, order->tensors, order->count, order->options.metadata);
    if (order->options.metadata && *order->options.metadata)
        return fail(XM_ERR_ARGUMENT, "a tensor without a name is saved as npy, which has no metadata");
    return draft_npy(draft, *order->tensors);
}

static Meter meter_for(const Order *order, const Draft *draft) {
    return (Meter){order->options.progress, order->options.payload, draft->bytes};
}

/* Follows the reading of the tensors' values, so that those which a kernel has failed on replace no file. */
static XStatus collect_deferred_errors(const Order *order) {
    for (size_t i = 0; i < order->count; i++)
        TRY(deferred_error_collect(tensor_device(order->tensors[i])));
    return XM_OK;
}

/* ---- saves that block ---- */

static XStatus replace_in_turn(const char *path, Writer *write, const void *context, Meter meter) {
    XSave save = {0};
    TRY(target_open(&save.target, path));
    XStatus status = in_file(path, turn_await(&save, &meter));
    if (status == XM_OK)
        status = replace_file(&save.target, write, context, &meter);
    turn_pass(&save);
    target_close(&save.target);
    return status;
}

typedef struct {
    const Order *order;
    Draft draft;
} Tensors;

static XStatus write_tensors(Output *output, const void *context) {
    const Tensors *tensors = context;
    TRY(draft_write(&tensors->draft, output));
    return collect_deferred_errors(tensors->order);
}

static XStatus save_now(const Order *order) {
    Tensors tensors = {order};
    XStatus status = make_draft(&tensors.draft, order);
    if (status == XM_OK)
        status = replace_in_turn(order->path, write_tensors, &tensors, meter_for(order, &tensors.draft));
    draft_free(&tensors.draft);
    return status;
}

XStatus xm_save_safetensors(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                            const char *const *metadata) {
    TRY(CHECK_LIST(tensors, count));
    return REPORT(save_now(&(Order){path, names, tensors, count, {metadata}}));
}

XStatus xm_save_npy(const char *path, const XTensor *tensor) {
    XTensor *only = (XTensor *)tensor;
    return LIVE(tensor) ? REPORT(save_now(&(Order){path, NULL, &only, 1, .is_npy = true})) : MISSING();
}

XStatus xm_save_with(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                     XSaveOptions options) {
    TRY(CHECK_LIST(tensors, count));
    return REPORT(save_now(&(Order){path, names, tensors, count, options, !names && count == 1}));
}

typedef struct {
    const void *data;
    size_t count;
} Bytes;

static XStatus write_bytes(Output *output, const void *context) {
    const Bytes *bytes = context;
    return bytes->count > 0 ? output_write(output, bytes->data, bytes->count) : XM_OK;
}

XStatus xm_save_bytes(const char *path, const void *data, size_t bytes) {
    if (!data && bytes > 0)
        return REPORT(fail(XM_ERR_ARGUMENT, "the address of the %zu bytes is NULL", bytes));
    TRY(REPORT(check_path(path)));
    return REPORT(replace_in_turn(path, write_bytes, &(Bytes){data, bytes}, (Meter){0}));
}

/* ---- saves in the background ---- */

static bool needs_gpus(const Order *order) {
    for (size_t i = 0; i < order->count; i++)
        for (const XMem *tier = tensor_place(order->tensors[i]); tier;
             tier = tier->spill ? tier->spill->to : NULL)
            if (!device_is_host(pool_device(tier)) || tier->traits.pinned)
                return true;
    return false;
}

static XStatus stage(XSave *save, const Order *order) {
    Meter meter = meter_for(order, &save->draft);
    TRY(queue_admit(save, &meter));
    TRY(staging_take(save->draft.sources, save->draft.source_count));
    return collect_deferred_errors(order);
}

/* What the file system refuses is the save's outcome, here as later. */
static XStatus begin(XSave *save, const Order *order) {
    TRY(make_draft(&save->draft, order));
    XStatus opened = target_open(&save->target, order->path);
    if (opened != XM_OK) {
        queue_finish(save, opened);
        return XM_OK;
    }
    TRY(in_file(order->path, stage(save, order)));
    queue_submit(save, needs_gpus(order));
    return XM_OK;
}

static XSave *save_later(const Order *order) {
    XSave *save = calloc(1, sizeof *save);
    if (!save) {
        (void)fail_records();
        return NULL;
    }
    ring_init(&save->link);
    XStatus status = begin(save, order);
    if (status == XM_OK)
        return save;
    queue_finish(save, status);
    queue_forget(save);
    return NULL;
}

XSave *xm_save_begin(const char *path, const char *const *names, XTensor *const *tensors, size_t count,
                     XSaveOptions options) {
    TRY_OR_NULL(CHECK_LIST(tensors, count));
    return REPORT_RESULT(save_later(&(Order){path, names, tensors, count, options, !names && count == 1}));
}

bool xm_save_is_done(const XSave *save) {
    return !save || queue_has_done(save);
}

XStatus xm_save_wait(XSave *save, XProgress *progress, void *payload) {
    return save ? REPORT(queue_await(save, &(Meter){progress, payload, save->draft.bytes})) : MISSING();
}

XStatus xm_save_end(XSave *save) {
    if (!save)
        return MISSING();
    XStatus status = queue_await(save, &(Meter){0});
    queue_forget(save);
    return REPORT(status);
}

void xm_save_detach(XSave *save) {
    if (save)
        queue_detach(save);
}

XStatus xm_save_trim(void) {
    return REPORT(staging_trim());
}
