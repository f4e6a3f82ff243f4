/* Actions that lock tensors, and work on their addresses as a user's own code would. */
#include <stdlib.h>
#include <string.h>

#include "test/soak/actor.h"

static Queue queue_of(const Item *item) {
    return current_queue(home_device(item->home));
}

/* Elements of a view that lie side by side, in the library's memory and in the model. */
typedef struct {
    char *address;
    uint8_t *values;
    size_t bytes;
} Run;

static Run any_run(const View *view, char *address, const int64_t *strides) {
    size_t row = random_below(view->dim[0]);
    bool is_packed = strides[1] == 1 && view->stride[1] == 1;
    size_t column = is_packed ? 0 : random_below(view->dim[1]);
    return (Run){address + (int64_t)row * strides[0] + (int64_t)column * strides[1],
                 view->item->values + view_place(view, row, column), is_packed ? view->dim[1] : 1};
}

/* Returns where the view lay, or NULL. */
static void *check_under_lock(const View *view) {
    int64_t strides[2];
    char *address = MADE(xm_lock_strided(view->tensor, XM_READ, strides));
    if (!address)
        return NULL;
    Run run = any_run(view, address, strides);
    CHECK_RAW(queue_of(view->item), run.address, run.values, run.bytes);
    CHECK(DONE(xm_unlock(view->tensor)));
    return address;
}

ACTION(read_under_a_lock, 15) {
    const View *view = any_source(actor);
    return !view->item->sparse && check_under_lock(view);
}

ACTION(write_under_a_lock, 30) {
    const View *view = any_target(actor);
    if (view->item->sparse || view_repeats(view))
        return false;
    view->item->mirrored = false;
    int64_t strides[2];
    char *address = MADE(xm_lock_strided(view->tensor, XM_READ_WRITE, strides));
    if (!address)
        return false;
    Run run = any_run(view, address, strides);
    uint8_t value = (uint8_t)random_bits();
    raw_fill(queue_of(view->item), run.address, value, run.bytes);
    memset(run.values, value, run.bytes);
    CHECK(DONE(xm_unlock(view->tensor)));
    return true;
}

static void check_entries(const Item *item, XEntries entries) {
    CHECK(entries.count <= item->count);
    int64_t *keys = uncounted_alloc(entries.count * sizeof *keys);
    uint8_t *values = uncounted_alloc(entries.count);
    uint8_t *dense = uncounted_alloc(item->count);
    if (entries.count > 0) {
        raw_read(queue_of(item), entries.keys, keys, entries.count * sizeof *keys);
        raw_read(queue_of(item), entries.values, values, entries.count);
    }
    for (size_t i = 0; i < entries.count; i++) {
        CHECK_BETWEEN(keys[i], i == 0 ? 0 : keys[i - 1] + 1, item->count - 1);
        dense[keys[i]] = values[i];
    }
    CHECK_BYTES(dense, item->values, item->count);
    free(dense);
    free(values);
    free(keys);
}

ACTION(lock_entries, 30) {
    const View *view = any_view(actor);
    XEntries entries;
    if (!view->item->sparse || !view_is_whole(view) || !DONE(xm_lock_sparse(view->tensor, XM_READ, &entries)))
        return false;
    check_entries(view->item, entries);
    CHECK(DONE(xm_unlock(view->tensor)));
    return true;
}

static Item *find_locked(const Actor *actor) {
    for (size_t i = 0; i < actor->item_count; i++)
        if (actor->items[i]->locked)
            return actor->items[i];
    return NULL;
}

/* An actor keeps one lock at a time, while its other actions go on. The data must not have moved by its end.
 */
ACTION(keep_a_lock, 20) {
    Item *item = find_locked(actor);
    if (item) {
        void *address = check_under_lock(item->views);
        CHECK(!address || address == item->locked);
        CHECK(DONE(xm_unlock(item->views[0].tensor)));
        item->locked = NULL;
        return address != NULL;
    }
    item = any_item(actor);
    int64_t strides[2];
    if (!item->sparse && item->home->may_pin)
        item->locked = MADE(xm_lock_strided(item->views[0].tensor, XM_READ, strides));
    return false;
}
