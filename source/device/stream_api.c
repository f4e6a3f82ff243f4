/* The public calls on streams. */
#include "base/lock_order.h"
#include "device/deferred_error.h"
#include "device/stream.h"

static const Device *find_gpu(int dev_id) {
    const Device *device = device_find(dev_id);
    if (device && device_is_host(device)) {
        note_cause(XM_ERR_UNSUPPORTED, "the host has no streams: its work is done when a call returns");
        return NULL;
    }
    return device;
}

XStream *xm_stream_new(int dev_id) {
    const Device *device = find_gpu(dev_id);
    return REPORT_RESULT(device ? stream_open(device) : NULL);
}

/* The handles cudaStreamLegacy and cudaStreamPerThread. */
enum { LEGACY_HANDLE = 1, PER_THREAD_HANDLE = 2 };

static const Device *find_gpu_of(int dev_id, const void *cuda_stream) {
    const Device *device = find_gpu(dev_id);
    if (device && (uintptr_t)cuda_stream == PER_THREAD_HANDLE) {
        note_cause(XM_ERR_UNSUPPORTED,
                   "cudaStreamPerThread is another stream on each thread: wrap one of your own");
        return NULL;
    }
    return device;
}

XStream *xm_stream_wrap(int dev_id, void *cuda_stream) {
    const Device *device = find_gpu_of(dev_id, cuda_stream);
    return REPORT_RESULT(device ? stream_wrap(device, cuda_stream) : NULL);
}

XStream *xm_stream_wrap_lasting(int dev_id, void *cuda_stream) {
    const Device *device = find_gpu_of(dev_id, cuda_stream);
    if (device && (uintptr_t)cuda_stream <= LEGACY_HANDLE)
        return stream_default(device);
    return REPORT_RESULT(device ? stream_wrap_lasting(device, cuda_stream) : NULL);
}

XStream *xm_stream_default(int dev_id) {
    const Device *device = find_gpu(dev_id);
    return REPORT_RESULT(device ? stream_default(device) : NULL);
}

XStream *xm_stream_current(int dev_id) {
    const Device *device = find_gpu(dev_id);
    return REPORT_RESULT(device ? stream_current(device) : NULL);
}

XStatus xm_stream_free(XStream *stream) {
    if (!stream)
        return MISSING();
    TRY(REPORT(stream_check_open(stream)));
    return REPORT(stream_close(stream));
}

XStatus xm_stream_set_current(XStream *stream) {
    if (!stream)
        return MISSING();
    TRY(REPORT(stream_check_open(stream)));
    return REPORT(stream_make_current(stream));
}

XStatus xm_stream_sync(XStream *stream) {
    if (!stream)
        return MISSING();
    TRY(REPORT(stream_check_open(stream)));
    TRY(REPORT(stream_wait(NULL, stream_now(stream))));
    return REPORT(deferred_error_collect(stream_queue(stream).device));
}

XStatus xm_stream_call(XStream *stream, void (*function)(void *payload), void *payload) {
    if (!stream)
        return MISSING();
    TRY(REPORT(stream_check_open(stream)));
    if (!function)
        return REPORT(fail(XM_ERR_ARGUMENT, "the function is NULL"));
    TRY(REPORT(stream_check_ready(stream)));
    Queue queue = stream_queue(stream);
    TRY(REPORT(queue.device->backend->call(queue, function, payload)));
    (void)stream_last_use(stream); /* a later sync may not touch a wrapped stream, so it needs an event now */
    return XM_OK;
}

int xm_stream_dev_id(const XStream *stream) {
    return stream ? stream_queue(stream).device->id : XM_NO_DEVICE;
}

void *xm_stream_handle(const XStream *stream) {
    return stream ? stream_queue(stream).handle : MISSING_RESULT();
}

static XStatus sync_device(const Device *device) {
    TRY(streams_sync(device_host())); /* they feed the GPUs' streams */
    if (!device_is_host(device))
        return streams_sync(device);
    for (size_t number = 1; number <= stream_count(); number++)
        TRY(stream_wait(NULL, stream_now_by_number(number)));
    return XM_OK;
}

XStatus xm_sync(int dev_id) {
    const Device *device = device_find(dev_id);
    if (!device)
        return REPORT(XM_ERR_DEVICE);
    TRY(REPORT(sync_device(device)));
    return REPORT(deferred_error_collect(device));
}

/* A child has none of the threads that prefetch in the background, so what they have begun must end first. */
AT_FORK(LOCK_RANKS, streams_drain_host, NULL, NULL)
