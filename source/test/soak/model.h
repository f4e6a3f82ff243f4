/* The soak's model: each tensor is a matrix of bytes over a plain array, and all arithmetic wraps. */
#ifndef XMEM_TEST_SOAK_MODEL_H
#define XMEM_TEST_SOAK_MODEL_H

#include "test/soak/calls.h"
#include "test/soak/homes.h"

enum { MOST_VIEWS = 6 };

typedef struct Item Item;

/* A handle, and where its elements lie in the item's array. */
typedef struct {
    XTensor *tensor;
    Item *item;
    size_t offset, dim[2], stride[2];
} View;

/* A tensor with all of its views. One thread has it at a time, unless all only read it. */
struct Item {
    const Home *home;
    uint8_t *values;
    size_t count;
    size_t room; /* the most that its data can take of a pool */
    bool sparse;
    bool as_array; /* the library's data is laid out as `values` is */
    bool mirrored; /* for certain */
    void *locked;  /* the address of the first view, while that is locked */
    View views[MOST_VIEWS];
    size_t view_count;
};

static inline size_t view_bytes(const View *view) {
    return view->dim[0] * view->dim[1];
}

static inline XShape shape_of(const size_t *dim) {
    return XM_SHAPE((int64_t)dim[0], (int64_t)dim[1]);
}

static inline size_t view_place(const View *view, size_t row, size_t column) {
    return view->offset + row * view->stride[0] + column * view->stride[1];
}

/* Whether it shows one element more than once, and whether it is all of its data, row-major. */
bool view_repeats(const View *view);
bool view_is_whole(const View *view);

size_t sparse_room(size_t count);

/* The item of a row-major tensor. It takes the tensor and `values`, which come from uncounted_alloc. For a
 * NULL tensor it is NULL. */
Item *item_new(const Home *home, XTensor *tensor, const size_t *dim, uint8_t *values);

/* The same with random values, and a random shape of at most `most` elements, but over a third of that. */
Item *item_make_dense(const Home *home, size_t most);

/* Random values, for free(). For a sparse tensor most are zero. */
uint8_t *any_values(size_t count, bool sparse);

/* Releases its views and frees it. */
void item_free(Item *item);

/* The model's values in row-major order, for free(). */
uint8_t *view_values(const View *view);

/* Reads the view and compares it with the model. False if the read has failed. */
bool view_check(const View *view);

/* Checks every view, however often a read fails. */
void item_check(const Item *item);

/* Follows a call that was to write `values` to the view, and frees them. A failed call has changed nothing,
 * except that a fault of the device may leave anything in the view. Returns whether it has succeeded. */
bool view_note_write(const View *view, uint8_t *values, XStatus status);

/* Takes the view's values from the library, where that has not promised any. */
void view_adopt(const View *view);

/* Each makes a new handle; `tensor` is NULL after a failure. */
View view_slice(const View *view, int axis, size_t start, size_t length, size_t step);
View view_transpose(const View *view);

/* Of a random part with these lengths, which are at most its own, and its own if it is sparse. */
View view_cut(const View *view, const size_t *dim);

#endif
