/* Actions that make tensors, views and clones, read and write them, and pass them between threads. */
#include "test/soak/actor.h"

/* Enough for the workers, and for a prefetch in the background. */
#define LARGE (2 * MIB)

ACTION(make_dense, 100) {
    const Home *home = any_home(actor, 1);
    size_t most = random_below(24) == 0 ? 64 * KIB : random_below(2) == 0 ? 4 * KIB : 1 + random_below(KIB);
    return actor_take(actor, item_make_dense(home, min_size(most, home->largest)));
}

/* It goes on its way at once, and is not kept, since its model is slow. */
ACTION(send_a_large_tensor, 1) {
    Item *item = item_make_dense(&actor->world->homes[random_below(ROOMY_HOMES)], LARGE);
    if (!item)
        return false;
    size_t trips = 0;
    for (int left = 3; left > 0; left--) {
        const Home *to = &actor->world->homes[random_below(ROOMY_HOMES)];
        XTensor *tensor = item->views[0].tensor;
        if (random_below(2) == 0 ? DONE(xm_flush(&tensor, 1, to->pool))
                                 : DONE(xm_prefetch(&tensor, 1, to->pool))) {
            trips += to != item->home;
            item->home = to;
        }
    }
    item_check(item);
    item_free(item);
    return trips > 0;
}

/* Few shapes, so that sparse tensors meet others of their own. */
ACTION(make_sparse, 30) {
    enum { SIDE = 12 };
    size_t dim[2] = {random_below(3) == 0 ? SIDE / 2 : SIDE, SIDE};
    int64_t keys[SIDE * SIDE / 2];
    uint8_t entries[COUNT_OF(keys)];
    size_t count = random_below(COUNT_OF(keys));
    uint8_t *values = uncounted_alloc(dim[0] * dim[1]);
    random_fill(entries, sizeof entries);
    for (size_t i = 0; i < count; i++) {
        keys[i] = (int64_t)random_below(dim[0] * dim[1]);
        values[keys[i]] += entries[i];
    }
    const Home *home = any_home(actor, sparse_room(dim[0] * dim[1]));
    XTensor *tensor = MADE(xm_sparse(home->pool, XM_U8, shape_of(dim), count, keys, entries));
    return actor_take(actor, item_new(home, tensor, dim, values));
}

static View any_slice(const View *view) {
    int axis = (int)random_below(2);
    size_t start = random_below(view->dim[axis] / 2 + 1);
    size_t step = 1 + random_below(4) / 3;
    size_t most = divide_up(view->dim[axis] - start, step);
    return view_slice(view, axis, start, most - random_below(most / 2 + 1) % most, step);
}

/* One row, as often as the view has rows. */
static View repeated_row(const View *view) {
    View row = view_slice(view, 0, random_below(view->dim[0]), 1, 1);
    if (row.tensor)
        row.tensor = MADE(xm_expand(row.tensor, shape_of(view->dim)));
    row.dim[0] = view->dim[0];
    row.stride[0] = 0;
    return row;
}

ACTION(make_a_view, 50) {
    const View *view = any_view(actor);
    Item *item = view->item;
    if (item->view_count == MOST_VIEWS)
        return false;
    size_t kind = random_below(8);
    View made = item->sparse || kind < 2 ? view_transpose(view)
                : kind < 7               ? any_slice(view)
                                         : repeated_row(view);
    if (!made.tensor)
        return false;
    xm_detach(made.tensor);
    item->views[item->view_count++] = made;
    return true;
}

ACTION(release_a_view, 20) {
    View *view = any_view(actor);
    Item *item = view->item;
    if (item->view_count == 1 || item->locked)
        return false;
    call_release(view->tensor);
    *view = item->views[--item->view_count];
    return true;
}

ACTION(release_unread, 20) {
    Item *item = any_item(actor);
    actor_part_with(actor, item);
    item_free(item);
    return true;
}

ACTION(clone_a_view, 50) {
    const View *view = any_source(actor);
    Item *clone = item_new(view->item->home, MADE(xm_clone(view->tensor)), view->dim, view_values(view));
    if (clone) {
        clone->as_array = view_is_whole(view);
        clone->room = view->item->room;
    }
    return actor_take(actor, clone);
}

ACTION(read_a_view, 40) {
    return view_check(any_source(actor));
}

ACTION(write_a_view, 50) {
    const View *view = any_target(actor);
    if (view_repeats(view))
        return false;
    uint8_t *values = any_values(view_bytes(view), view->item->sparse);
    return view_note_write(view, values, STATUS_OF(xm_write(view->tensor, values, view_bytes(view))));
}

static size_t any_element(const View *view, int64_t *index) {
    index[0] = (int64_t)random_below(view->dim[0]);
    index[1] = (int64_t)random_below(view->dim[1]);
    return view_place(view, (size_t)index[0], (size_t)index[1]);
}

ACTION(get_an_element, 10) {
    const View *view = any_source(actor);
    int64_t index[2];
    size_t place = any_element(view, index);
    uint8_t value = 0;
    if (!DONE(xm_get_element(view->tensor, 2, index, &value, 1)))
        return false;
    CHECK_EQUAL(value, view->item->values[place]);
    return true;
}

ACTION(set_an_element, 15) {
    const View *view = any_target(actor);
    if (view_repeats(view))
        return false;
    int64_t index[2];
    (void)any_element(view, index);
    uint8_t value = random_below(3) == 0 ? 0 : (uint8_t)random_bits();
    uint8_t *values = view_values(view);
    values[index[0] * (int64_t)view->dim[1] + index[1]] = value;
    return view_note_write(view, values, STATUS_OF(xm_set_element(view->tensor, 2, index, &value, 1)));
}

ACTION(name_a_tensor, 5) {
    XTensor *tensor = any_view(actor)->tensor;
    char name[32];
    snprintf(name, sizeof name, "tensor %zu", random_below(1000));
    if (!DONE(xm_set_name(tensor, name)))
        return false;
    CHECK_TEXT(xm_name(tensor), name);
    return true;
}

/* The mail's lock is all that orders the two threads: their work on the item may still be queued. */
ACTION(hand_over, 40) {
    Item *item = any_item(actor);
    if (item->locked)
        return false;
    actor_part_with(actor, item);
    World *world = actor->world;
    Item **slot = &world->mail[random_below(MAIL_SLOTS)];
    pthread_mutex_lock(&world->mail_lock);
    Item *received = *slot;
    *slot = item;
    pthread_mutex_unlock(&world->mail_lock);
    return actor_take(actor, received);
}
