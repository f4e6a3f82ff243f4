/* The simulated device's copies and kernels, and its table of functions. */
#include <stdlib.h>
#include <string.h>

#include "device/device.h"
#include "test/sim/machine.h"

/* CUDA stages a pageable upload up to some size and returns before it has run; a larger one blocks. */
#define STAGED_BYTES (4 * MIB)

/* ---- copies ---- */

/* Pieces to copy, and after them the bytes of a staged one. */
typedef struct {
    const Device *to, *from;
    bool to_pageable, from_pageable;
    size_t count;
    Piece pieces[];
} Copies;

static Copies *copies_new(const Piece *pieces, size_t count, size_t staged_bytes) {
    Copies *copies = uncounted_alloc(sizeof *copies + count * sizeof *pieces + staged_bytes);
    copies->count = count;
    memcpy(copies->pieces, pieces, count * sizeof *pieces);
    return copies;
}

/* Where a copy finds the bytes, or NULL with a fault. */
static char *reach(const Device *device, bool pageable, const char *address, size_t bytes) {
    if (!device_is_host(device)) {
        char *shadow = memory_shadow(device, address, bytes);
        if (!shadow)
            machine_fault("a copy uses %zu bytes at %p, which are not mapped in one piece on gpu %d", bytes,
                          (const void *)address, device->id);
        return shadow;
    }
    if (memory_classify(address, bytes) == (pageable ? HOST_PAGEABLE : HOST_PINNED))
        return (char *)address;
    machine_fault("a copy uses %zu host bytes at %p, which are not in one registration", bytes,
                  (const void *)address);
    return NULL;
}

/* Checks the pieces and, if asked to, copies them: last first, since nothing promises an order. */
static XStatus visit_pieces(const Copies *copies, bool copy) {
    for (size_t i = copies->count; i-- > 0;) {
        Piece piece = copies->pieces[i];
        if (piece.bytes == 0)
            continue;
        char *to = reach(copies->to, copies->to_pageable, piece.to, piece.bytes);
        const char *from = reach(copies->from, copies->from_pageable, piece.from, piece.bytes);
        if (!to || !from)
            return XM_ERR_DEVICE;
        if (bytes_overlap(to, piece.bytes, from, piece.bytes))
            return machine_fault("a copy of %zu bytes overlaps its source", piece.bytes);
        if (copy)
            memcpy(to, from, piece.bytes);
    }
    return XM_OK;
}

static void run_copies(void *copies) {
    visit_pieces(copies, true);
}

static XStatus queue_copies(Queue queue, Copies *copies) {
    XStatus status = visit_pieces(copies, false);
    if (status == XM_OK)
        return queue_add(queue, (Task){run_copies, copies, copies->pieces, copies->count});
    free(copies);
    return status;
}

static bool is_pageable(const Device *device, const char *address, size_t bytes) {
    return device_is_host(device) && memory_classify(address, bytes) == HOST_PAGEABLE;
}

static XStatus copy(Queue queue, const Device *to, const Device *from, Piece piece) {
    bool to_pageable = is_pageable(to, piece.to, piece.bytes);
    bool from_pageable = is_pageable(from, piece.from, piece.bytes);
    bool staged = from_pageable && !to_pageable && piece.bytes <= STAGED_BYTES;

    Copies *copies = copies_new(&piece, 1, staged ? piece.bytes : 0);
    copies->to = to;
    copies->from = from;
    copies->to_pageable = to_pageable;
    copies->from_pageable = from_pageable;
    if (staged && piece.bytes > 0)
        copies->pieces[0].from = memcpy(&copies->pieces[1], piece.from, piece.bytes);

    TRY(queue_copies(queue, copies));
    if ((to_pageable || from_pageable) && !staged)
        queue_drain(queue);
    return XM_OK;
}

static XStatus sim_copy(Queue queue, const Device *to, const Device *from, Piece piece) {
    TRY(machine_enter(SIM_COPY));
    return machine_leave(copy(queue, to, from, piece));
}

static XStatus gather(Queue queue, const Piece *pieces, size_t count, bool over_bus) {
    bool downward = over_bus && memory_classify(pieces[0].to, 1) == HOST_PINNED;
    Copies *copies = copies_new(pieces, count, 0);
    copies->to = downward ? device_host() : queue.device;
    copies->from = over_bus && !downward ? device_host() : queue.device;
    return queue_copies(queue, copies);
}

static XStatus sim_gather(Queue queue, const Piece *pieces, size_t count, bool over_bus, size_t *launches) {
    if (count == 0)
        return XM_OK;
    TRY(machine_enter(SIM_GATHER));
    TRY(machine_leave(gather(queue, pieces, count, over_bus)));
    ++*launches;
    return XM_OK;
}

/* ---- kernels, which are the host's at translated addresses ---- */

XStatus sim_launch(Queue queue, void (*kernel)(void *argument), const void *argument, size_t bytes) {
    TRY(machine_enter(SIM_KERNEL));
    void *kept = memcpy(uncounted_alloc(bytes), argument, bytes);
    return machine_leave(queue_add(queue, (Task){.run = kernel, .argument = kept}));
}

static Queue host_queue(void) {
    return (Queue){device_host(), NULL};
}

/* Translates one side of a strided copy, whose words a GPU can only load and store whole. */
static char *translate_strided(const StridedCopy *copy, const char *start, const int64_t *strides) {
    size_t span = copy->word;
    size_t address_bits = (uintptr_t)start;
    for (int axis = 0; axis < copy->rank; axis++) {
        span += (size_t)((copy->dim[axis] - 1) * strides[axis]);
        address_bits |= copy->dim[axis] > 1 ? (size_t)strides[axis] : 0;
    }
    if (address_bits % copy->word != 0)
        machine_fault("a strided copy at %p has words of %zu bytes out of line", (const void *)start,
                      copy->word);
    return sim_translate(start, span);
}

static void run_strided(void *argument) {
    StridedCopy *copy = argument;
    copy->to = translate_strided(copy, copy->to, copy->to_stride);
    copy->from = translate_strided(copy, copy->from, copy->from_stride);
    cpu_backend.copy_strided(host_queue(), copy);
}

static XStatus sim_copy_strided(Queue queue, const StridedCopy *copy) {
    return sim_launch(queue, run_strided, copy, sizeof *copy);
}

static void run_scatter(void *argument) {
    Scatter *scatter = argument;
    scatter->keys = sim_translate(scatter->keys, scatter->count * sizeof *scatter->keys);
    scatter->values = sim_translate(scatter->values, scatter->count * scatter->element_bytes);
    size_t extent = 0;
    for (size_t i = 0; i < scatter->count; i++)
        extent = max_size(extent, ((size_t)scatter->keys[i] + 1) * scatter->element_bytes);
    scatter->to = sim_translate(scatter->to, extent);
    cpu_backend.scatter(host_queue(), scatter);
}

static XStatus sim_scatter(Queue queue, const Scatter *scatter) {
    return sim_launch(queue, run_scatter, scatter, sizeof *scatter);
}

typedef struct {
    char *memory;
    unsigned char value;
    size_t bytes;
} Fill;

static void run_fill(void *argument) {
    const Fill *fill = argument;
    memset(sim_translate(fill->memory, fill->bytes), fill->value, fill->bytes);
}

static XStatus sim_fill(Queue queue, void *memory, unsigned char value, size_t bytes) {
    return sim_launch(queue, run_fill, &(Fill){memory, value, bytes}, sizeof(Fill));
}

static void run_slide(void *argument) {
    const Piece *piece = argument;
    memmove(sim_translate(piece->to, piece->bytes), sim_translate(piece->from, piece->bytes), piece->bytes);
}

static XStatus sim_slide(Queue queue, Piece piece) {
    return sim_launch(queue, run_slide, &piece, sizeof piece);
}

/* It has no clock, so every wait takes a microsecond. */
static uint64_t sim_timers_apart(const Device *device, void *earlier, void *later) {
    return sim_event_passed(device, earlier) && sim_event_passed(device, later) ? 1000 : 0;
}

const Backend sim_backend = {
    .allocate = sim_allocate,
    .release = sim_release,
    .allocate_managed = sim_allocate_managed,
    .reserve = sim_reserve,
    .unreserve = sim_unreserve,
    .map = sim_map,
    .unmap = sim_unmap,
    .pin = sim_pin,
    .unpin = sim_unpin,
    .stream_create = sim_stream_create,
    .stream_destroy = sim_stream_destroy,
    .stream_sync = sim_stream_sync,
    .is_capturing = sim_is_capturing,
    .device_sync = sim_device_sync,
    .call = sim_call,
    .event_create = sim_event_create,
    .event_record = sim_event_record,
    .event_wait = sim_event_wait,
    .event_sync = sim_event_sync,
    .event_passed = sim_event_passed,
    .timer_create = sim_event_create,
    .timers_apart = sim_timers_apart,
    .copy = sim_copy,
    .gather = sim_gather,
    .copy_strided = sim_copy_strided,
    .scatter = sim_scatter,
    .fill = sim_fill,
    .slide = sim_slide,
};

int sim_add_device(void) {
    static int added;
    return device_add((Device){.backend = &sim_backend,
                               .ordinal = added++,
                               .capacity = SIM_CAPACITY,
                               .page = SIM_PAGE,
                               .reaches_pinned = true});
}
