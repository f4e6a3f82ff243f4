#include "test/soak/model.h"

#include <stdlib.h>
#include <string.h>

bool view_repeats(const View *view) {
    return (view->stride[0] == 0 && view->dim[0] > 1) || (view->stride[1] == 0 && view->dim[1] > 1);
}

bool view_is_whole(const View *view) {
    return view->item->as_array && view_bytes(view) == view->item->count && view->stride[0] == view->dim[1] &&
           view->stride[1] == 1;
}

size_t sparse_room(size_t count) {
    return count * (sizeof(int64_t) + 1) + 16;
}

/* ---- items ---- */

Item *item_new(const Home *home, XTensor *tensor, const size_t *dim, uint8_t *values) {
    if (!tensor) {
        free(values);
        return NULL;
    }
    CHECK(xm_pool_of(tensor) == home->pool);
    size_t count = dim[0] * dim[1];
    bool sparse = xm_is_sparse(tensor);
    Item *item = uncounted_alloc(sizeof *item);
    *item = (Item){home, values, count, sparse ? sparse_room(count) : count, sparse, .as_array = true};
    item->views[item->view_count++] = (View){xm_detach(tensor), item, 0, {dim[0], dim[1]}, {dim[1], 1}};
    return item;
}

uint8_t *any_values(size_t count, bool sparse) {
    uint8_t *values = uncounted_alloc(count);
    if (!sparse)
        random_fill(values, count);
    for (size_t left = sparse ? random_below(count / 3 + 1) : 0; left > 0; left--) {
        size_t place = random_below(count);
        values[place] = (uint8_t)random_bits();
    }
    return values;
}

Item *item_make_dense(const Home *home, size_t most) {
    size_t count = most - random_below(most / 3 + 1);
    size_t dim[2] = {1 + random_below(min_size(count, 48))};
    dim[1] = count / dim[0];
    count = dim[0] * dim[1];
    if (random_below(4) != 0) {
        uint8_t *values = any_values(count, false);
        return item_new(home, MADE(xm_from_host(home->pool, XM_U8, shape_of(dim), values)), dim, values);
    }
    uint8_t value = random_below(2) == 0 ? 0 : (uint8_t)random_bits();
    XTensor *tensor = value == 0 ? MADE(xm_zeros(home->pool, XM_U8, shape_of(dim)))
                                 : MADE(xm_full(home->pool, XM_U8, shape_of(dim), value));
    return item_new(home, tensor, dim, memset(uncounted_alloc(count), value, count));
}

void item_free(Item *item) {
    if (item->locked)
        CHECK_OK(xm_unlock(item->views[0].tensor));
    for (size_t i = 0; i < item->view_count; i++)
        call_release(item->views[i].tensor);
    free(item->values);
    free(item);
}

/* ---- values ---- */

static void copy_row(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride, size_t count) {
    if (to_stride == 1 && from_stride == 1) {
        memcpy(to, from, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        to[i * to_stride] = from[i * from_stride];
}

uint8_t *view_values(const View *view) {
    uint8_t *values = uncounted_alloc(view_bytes(view));
    for (size_t row = 0; row < view->dim[0]; row++)
        copy_row(values + row * view->dim[1], 1, view->item->values + view_place(view, row, 0),
                 view->stride[1], view->dim[1]);
    return values;
}

static void store(const View *view, const uint8_t *values) {
    for (size_t row = 0; row < view->dim[0]; row++)
        copy_row(view->item->values + view_place(view, row, 0), view->stride[1], values + row * view->dim[1],
                 1, view->dim[1]);
}

/* For free(); NULL if the read has failed. */
static uint8_t *read_view(const View *view) {
    size_t count = view_bytes(view);
    uint8_t *values = memset(uncounted_alloc(count), 0xa5, count);
    if (DONE(xm_read(view->tensor, values, count)))
        return values;
    free(values);
    return NULL;
}

bool view_check(const View *view) {
    const Item *item = view->item;
    CHECK(xm_pool_of(view->tensor) == item->home->pool);
    uint8_t *actual = read_view(view);
    if (!actual)
        return false;
    uint8_t *expected = view_values(view);
    char name[200];
    snprintf(name, sizeof name, "a %s view [%zu, %zu] with strides [%zu, %zu] of %zu bytes in the %s pool",
             item->sparse ? "sparse" : "dense", view->dim[0], view->dim[1], view->stride[0], view->stride[1],
             item->count, item->home->name);
    check_bytes(SITE(name), actual, expected, view_bytes(view));
    free(expected);
    free(actual);
    return true;
}

/* Data that can never be read again is lost. */
enum { MOST_READS = 100 };

void item_check(const Item *item) {
    for (size_t i = 0; i < item->view_count; i++)
        for (size_t reads = 1; !view_check(&item->views[i]); reads++)
            CHECK(reads < MOST_READS);
}

void view_adopt(const View *view) {
    uint8_t *values = NULL;
    for (size_t reads = 1; !(values = read_view(view)); reads++)
        CHECK(reads < MOST_READS);
    store(view, values);
    free(values);
}

bool view_note_write(const View *view, uint8_t *values, XStatus status) {
    view->item->mirrored = false;
    if (status == XM_OK)
        store(view, values);
    else if (status == XM_ERR_DEVICE)
        view_adopt(view);
    free(values);
    return status == XM_OK;
}

/* ---- views ---- */

View view_slice(const View *view, int axis, size_t start, size_t length, size_t step) {
    View slice = *view;
    size_t stop = start + (length - 1) * step + 1;
    slice.tensor = MADE(xm_slice(view->tensor, axis, (int64_t)start, (int64_t)stop, (int64_t)step));
    slice.offset += start * view->stride[axis];
    slice.dim[axis] = length;
    slice.stride[axis] *= step;
    return slice;
}

View view_transpose(const View *view) {
    return (View){MADE(xm_transpose(view->tensor, 0, 1)),
                  view->item,
                  view->offset,
                  {view->dim[1], view->dim[0]},
                  {view->stride[1], view->stride[0]}};
}

static View cut_axis(const View *view, int axis, size_t length) {
    return view_slice(view, axis, random_below(view->dim[axis] - length + 1), length, 1);
}

View view_cut(const View *view, const size_t *dim) {
    View cut = *view;
    if (view->item->sparse) {
        cut.tensor = MADE(xm_permute(view->tensor, 2, (const int[]){0, 1}));
        return cut;
    }
    cut = cut_axis(view, 0, dim[0]);
    if (!cut.tensor || cut.dim[1] == dim[1])
        return cut;
    XTensor *rows = cut.tensor;
    cut = cut_axis(&cut, 1, dim[1]);
    xm_release(rows);
    return cut;
}
