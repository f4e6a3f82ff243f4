#include "io/overlay.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/workers.h"
#include "io/packing.h"
#include "io/page_cache.h"

/* ---- stretches: items that lie in memory as they do in the file ---- */

static bool is_stretch(const Item *item) {
    const Layout *view = &item->sharing->view;
    return packed_bits(item->dtype) == 0 && strides_are_row_major(view->rank, view->dim, view->stride);
}

static size_t start_of(const Overlay *overlay, const Item *item) {
    return (size_t)(item->sharing->view.offset - overlay->begin) * xm_dtype_size(item->dtype);
}

bool overlay_add_stretches(const Overlay *overlay, Transfer *transfer, char *to) {
    size_t covered = 0;
    for (size_t i = 0; i < overlay->count; i++) {
        const Item *item = overlay->items[i];
        size_t start = start_of(overlay, item);
        size_t end = start + item->body.bytes;
        if (!is_stretch(item) || start > covered || end <= covered)
            continue;
        if (transfer)
            transfer_add(
                transfer,
                (Piece){to + covered, feed_position(item->body.position + covered - start), end - covered},
                0);
        covered = end;
    }
    return covered == overlay_bytes(overlay);
}

const Item *overlay_whole(const Overlay *overlay) {
    for (size_t i = 0; i < overlay->count; i++)
        if (is_stretch(overlay->items[i]) && overlay->items[i]->body.bytes == overlay_bytes(overlay))
            return overlay->items[i];
    return NULL;
}

typedef struct {
    const Input *input;
    size_t position[2];
    atomic_bool differs;
} Comparison;

/* What cannot be read counts as different. Loading each on its own then meets the cause. */
static void compare_part(void *context, size_t begin, size_t end) {
    Comparison *comparison = context;
    char buffers[2][16 * KIB];
    for (size_t at = begin; at < end && !comparison->differs; at += sizeof *buffers) {
        size_t bytes = min_size(end - at, sizeof *buffers);
        if (input_read(comparison->input, comparison->position[0] + at, buffers[0], bytes) != XM_OK ||
            input_read(comparison->input, comparison->position[1] + at, buffers[1], bytes) != XM_OK ||
            memcmp(buffers[0], buffers[1], bytes) != 0)
            comparison->differs = true;
    }
}

static bool file_repeats(const Input *input, size_t first, size_t second, size_t bytes) {
    Comparison comparison = {input, {first, second}};
    workers_for(bytes, MIB, compare_part, &comparison);
    return !comparison.differs;
}

/* Of those before it, the one that reaches furthest covers all that they have in common with an item. */
static bool stretches_agree(const Overlay *overlay, const Input *input) {
    const Item *furthest = overlay->items[0];
    for (size_t i = 1; i < overlay->count; i++) {
        const Item *item = overlay->items[i];
        size_t skipped = start_of(overlay, item) - start_of(overlay, furthest);
        size_t common = min_size(furthest->body.bytes - skipped, item->body.bytes);
        if (!file_repeats(input, furthest->body.position + skipped, item->body.position, common))
            return false;
        furthest = common < item->body.bytes ? item : furthest;
    }
    return true;
}

static bool entries_agree(const Overlay *overlay, const Input *input) {
    const Body *first = &overlay->items[0]->body;
    for (size_t i = 1; i < overlay->count; i++) {
        const Body *body = &overlay->items[i]->body;
        if (!file_repeats(input, first->keys_position, body->keys_position,
                          (size_t)body->entries * sizeof(int64_t)) ||
            !file_repeats(input, first->position, body->position, body->bytes))
            return false;
    }
    return true;
}

/* ---- any other layout goes through an image of the memory ---- */

/* A place in a view's row-major order. */
typedef struct {
    const Layout *view;
    size_t size; /* of an element */
    int64_t offset;
    int64_t index[XM_MAX_RANK];
} Cursor;

static void advance(Cursor *cursor) {
    const Layout *view = cursor->view;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (++cursor->index[axis] < view->dim[axis]) {
            cursor->offset += view->stride[axis];
            return;
        }
        cursor->index[axis] = 0;
        cursor->offset -= (view->dim[axis] - 1) * view->stride[axis];
    }
}

/* Writes the next elements to the image, or with `agrees` compares them with it. */
static void meet_image(Cursor *cursor, char *image, const char *values, size_t bytes, bool *agrees) {
    for (const char *value = values; value < values + bytes; value += cursor->size, advance(cursor)) {
        char *element = image + (size_t)cursor->offset * cursor->size;
        if (agrees)
            *agrees &= memcmp(element, value, cursor->size) == 0;
        else
            memcpy(element, value, cursor->size);
    }
}

static XStatus read_values(const Input *input, const Item *item, size_t start, char *values, size_t bytes) {
    unsigned bits = packed_bits(item->dtype);
    return bits > 0 ? read_unpacking(input, item->body.position, bits, start, (uint8_t *)values, bytes)
                    : input_read(input, item->body.position + start, values, bytes);
}

static XStatus pass_over(const Overlay *overlay, const Input *input, const Item *item, char *image,
                         bool *agrees) {
    Cursor cursor = {&item->sharing->view, xm_dtype_size(item->dtype),
                     item->sharing->view.offset - overlay->begin};
    size_t total = (size_t)item->body.length * cursor.size;
    size_t room = min_size(total, max_size(MIB / cursor.size, 1) * cursor.size);
    char *values = malloc(room);
    XStatus status = values ? XM_OK : fail_records();
    for (size_t done = 0; status == XM_OK && done < total; done += room) {
        size_t bytes = min_size(total - done, room);
        status = read_values(input, item, done, values, bytes);
        if (status == XM_OK)
            meet_image(&cursor, image, values, bytes, agrees);
    }
    free(values);
    return status;
}

XStatus overlay_assemble(const Overlay *overlay, const Input *input, char **image) {
    *image = calloc(overlay_bytes(overlay), 1);
    if (!*image)
        return fail(XM_ERR_NO_MEMORY, "the host has no memory to tie tensors over %zu bytes",
                    overlay_bytes(overlay));
    bool stretches_suffice = overlay_add_stretches(overlay, NULL, NULL);
    for (size_t i = 0; i < overlay->count; i++) {
        const Item *item = overlay->items[i];
        if (is_stretch(item))
            TRY(input_read(input, item->body.position, *image + start_of(overlay, item), item->body.bytes));
        else if (!stretches_suffice)
            TRY(pass_over(overlay, input, item, *image, NULL));
    }
    return XM_OK;
}

static XStatus check_by_image(const Overlay *overlay, const Input *input, bool *agrees) {
    char *image = NULL;
    XStatus status = overlay_assemble(overlay, input, &image);
    *agrees = true;
    for (size_t i = 0; status == XM_OK && *agrees && i < overlay->count; i++)
        status = pass_over(overlay, input, overlay->items[i], image, agrees);
    free(image);
    return status;
}

XStatus overlay_check(const Overlay *overlay, const Input *input, bool *agrees) {
    bool sparse = overlay->items[0]->body.entries != STORAGE_DENSE;
    for (size_t i = 0; !sparse && i < overlay->count; i++)
        if (!is_stretch(overlay->items[i]))
            return check_by_image(overlay, input, agrees);
    *agrees = (sparse ? entries_agree : stretches_agree)(overlay, input);
    return XM_OK;
}

void overlay_forget(const Overlay *overlay, const Input *input) {
    for (size_t i = 0; i < overlay->count; i++)
        page_cache_forget(input, overlay->items[i]->body.position, overlay->items[i]->body.bytes);
}
