#include "mem/guard.h"

#include <string.h>

#include "base/size.h"

static XStatus find_stream(const Device *device, XStream **stream) {
    *stream = NULL;
    if (device_is_host(device))
        return XM_OK;
    TRY(device_check_usable(device));
    *stream = stream_beside(device, SIDE_GUARDS);
    return *stream ? XM_OK : noted_cause()->status;
}

/* A fill left running would spoil the block's next contents. If both waits fail, the device is lost. */
static XStatus finish(XStream *stream) {
    Queue queue = stream_queue(stream);
    if (!stream || queue.device->backend->stream_sync(queue) == XM_OK)
        return XM_OK;
    return stream_wait(NULL, stream_now(stream));
}

XStatus guard_fill(const Device *device, char *memory, unsigned char value, size_t bytes, Stamp earlier) {
    XStream *stream = NULL;
    TRY(find_stream(device, &stream));
    TRY(stream_wait(stream, earlier));
    TRY(device->backend->fill(stream_queue(stream), memory, value, bytes));
    return finish(stream);
}

XStatus guard_count_whole(const Device *device, const char *guard, size_t bytes, size_t *whole) {
    XStream *stream = NULL;
    TRY(find_stream(device, &stream));
    char copy[4 * KIB];
    for (*whole = 0; *whole < bytes;) {
        Piece piece = {copy, guard + *whole, min_size(bytes - *whole, sizeof copy)};
        if (stream)
            TRY(device->backend->copy(stream_queue(stream), device_host(), device, piece));
        else
            memcpy(copy, piece.from, piece.bytes);
        TRY(finish(stream));
        for (size_t i = 0; i < piece.bytes; i++, ++*whole)
            if ((unsigned char)copy[i] != GUARD_BYTE)
                return XM_OK;
    }
    return XM_OK;
}
