/* Actions on lists of tensors: flushes, prefetches, mirrors, packing and copies. */
#include <stdlib.h>
#include <string.h>

#include "test/soak/actor.h"

enum { MOST_LISTED = 6 };

typedef struct {
    XTensor *tensors[MOST_LISTED];
    Item *items[MOST_LISTED];
    size_t count;
} Listed;

static void list_add(Listed *list, const View *view) {
    list->tensors[list->count] = view->tensor;
    list->items[list->count++] = view->item;
}

static bool is_listed(const Listed *list, const Item *item) {
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i] == item)
            return true;
    return false;
}

/* An item may be listed more than once, and beside its clones. */
static Listed any_list_for(const Actor *actor, const Home *home) {
    Listed list = {0};
    for (size_t tries = 1 + random_below(MOST_LISTED); tries > 0; tries--) {
        const View *view = any_view(actor);
        if (view->item->room <= home->largest)
            list_add(&list, view);
    }
    return list;
}

static bool move_list(const Actor *actor, XStatus (*move)(XTensor *const *, size_t, XMem *)) {
    const Home *to = any_home(actor, 1);
    Listed list = any_list_for(actor, to);
    bool moved = DONE(move(list.tensors, list.count, to->pool));
    for (size_t i = 0; i < list.count; i++) {
        Item *item = list.items[i];
        CHECK(!moved || !item->locked || item->home == to);
        item->home = moved ? to : item->home;
        CHECK(xm_pool_of(list.tensors[i]) == item->home->pool);
    }
    return moved && list.count > 0;
}

ACTION(flush, 70) {
    return move_list(actor, xm_flush);
}

ACTION(prefetch, 50) {
    return move_list(actor, xm_prefetch);
}

/* ---- mirrors ---- */

/* A mirror whose address is out stands in the way as a lock does. */
ACTION(mirror, 50) {
    const Home *host = any_home(actor, 1);
    if (home_device(host) != XM_CPU)
        return false;
    Listed list = any_list_for(actor, host);
    bool done = DONE(xm_mirror(list.tensors, list.count, host->pool));
    for (size_t i = 0; done && i < list.count; i++)
        list.items[i]->mirrored = !host->spills;
    return done && list.count > 0;
}

ACTION(read_a_mirror, 40) {
    const View *view = any_view(actor);
    const Item *item = view->item;
    if (!item->mirrored || item->sparse || !view_is_whole(view))
        return false;
    const void *address = MADE(xm_mirror_address(view->tensor));
    if (address)
        CHECK_BYTES(address, item->values, item->count);
    return address != NULL;
}

ACTION(unmirror, 10) {
    const View *view = any_view(actor);
    bool was_mirrored = view->item->mirrored;
    view->item->mirrored = false;
    return DONE(xm_unmirror(&view->tensor, 1)) && was_mirrored;
}

/* ---- packing ---- */

/* Makes the member's views those of `flat`, from this byte on. */
static void absorb(Item *flat, Item *member, size_t offset) {
    memcpy(flat->values + offset, member->values, member->count);
    for (size_t i = 0; i < member->view_count; i++) {
        View view = member->views[i];
        view.item = flat;
        view.offset += offset;
        flat->views[flat->view_count++] = view;
    }
    member->view_count = 0;
}

/* The flat tensor stays as one more view, unless a fault prevents that. */
static void follow_pack(Actor *actor, const Listed *list, XTensor *packed, size_t count) {
    CHECK_EQUAL(xm_element_count(packed), count);
    const Home *home = list->items[0]->home;
    Item *flat = uncounted_alloc(sizeof *flat);
    *flat = (Item){home, uncounted_alloc(count), count, count, .as_array = true};
    for (size_t i = 0, offset = 0; i < list->count; i++) {
        Item *member = list->items[i];
        CHECK(!member->locked);
        absorb(flat, member, offset);
        offset += round_up(member->count, home->step);
        flat->room = max_size(flat->room, member->room);
        actor_part_with(actor, member);
        item_free(member);
    }
    View whole = {.item = flat, .dim = {count / home->step, home->step}, .stride = {home->step, 1}};
    whole.tensor = MADE(xm_reshape(packed, shape_of(whole.dim)));
    if (whole.tensor) {
        xm_detach(whole.tensor);
        flat->views[flat->view_count++] = whole;
    }
    actor_take(actor, flat);
}

ACTION(pack, 20) {
    const Home *home = any_item(actor)->home;
    Listed list = {0};
    size_t count = 0;
    size_t views = 1;
    for (size_t i = 0; i < actor->item_count && list.count < MOST_LISTED; i++) {
        const Item *item = actor->items[i];
        size_t padded = round_up(item->count, home->step);
        if (item->home != home || item->sparse || !item->as_array || views + item->view_count > MOST_VIEWS ||
            count + padded > min_size(home->largest, 64 * KIB))
            continue;
        if (item->locked)
            calls_excuse(XM_ERR_IN_USE);
        list_add(&list, &item->views[random_below(item->view_count)]);
        count += padded;
        views += item->view_count;
    }
    XTensor *packed = list.count > 0 ? MADE(xm_pack(list.tensors, list.count)) : NULL;
    if (packed)
        follow_pack(actor, &list, packed, count);
    return packed && list.count > 1;
}

/* ---- copies ---- */

typedef struct {
    Listed dst, src;
    View to[MOST_LISTED], from[MOST_LISTED];
    bool in_groups; /* so that a failure may have finished some */
} Pairs;

static bool can_copy(const View *to, const View *from, const size_t *dim) {
    size_t count = dim[0] * dim[1];
    if (to->item->sparse && (!from->item->sparse || count != view_bytes(to)))
        return false;
    if (from->item->sparse && (count != view_bytes(from) || from->item->room > to->item->home->largest))
        return false;
    return !view_repeats(to);
}

static void add_pair(Pairs *pairs, const View *to, const View *from) {
    size_t dim[2] = {min_size(to->dim[0], from->dim[0]), min_size(to->dim[1], from->dim[1])};
    if (to->item == from->item || is_listed(&pairs->dst, to->item) || is_listed(&pairs->src, to->item) ||
        is_listed(&pairs->dst, from->item) || !can_copy(to, from, dim))
        return;
    View *dst = &pairs->to[pairs->dst.count];
    View *src = &pairs->from[pairs->src.count];
    *dst = view_cut(to, dim);
    *src = view_cut(from, dim);
    if (!dst->tensor || !src->tensor)
        return;
    list_add(&pairs->dst, dst);
    list_add(&pairs->src, src);
    pairs->in_groups |= to->item->home->spills || from->item->home->spills;
    if (from->item->sparse && to->item->home->limit > 0)
        calls_excuse(XM_ERR_NO_MEMORY); /* for a GPU's workspace */
}

ACTION(copy_many, 50) {
    Pairs pairs = {0};
    for (size_t tries = 1 + random_below(MOST_LISTED); tries > 0; tries--) {
        const View *to = any_target(actor);
        add_pair(&pairs, to, any_source(actor));
    }
    size_t count = pairs.dst.count;
    XStatus status = STATUS_OF(xm_copy_many(pairs.dst.tensors, pairs.src.tensors, count));
    for (size_t i = 0; i < count; i++) {
        (void)view_note_write(&pairs.to[i], view_values(&pairs.from[i]), status);
        if (status == XM_ERR_NO_MEMORY && pairs.in_groups)
            view_adopt(&pairs.to[i]);
    }
    return status == XM_OK && count > 0;
}
