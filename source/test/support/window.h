/* A plain model of views: a table that gives, for each element in view, its number in the tensor beneath. */
#ifndef XMEM_TEST_SUPPORT_WINDOW_H
#define XMEM_TEST_SUPPORT_WINDOW_H

#include "test/support/sample.h"

typedef struct {
    XTensor *tensor;
    XShape shape;
    size_t count;
    size_t *elements; /* in row-major order */
} Window;

/* Up to four axes and `most` elements, and at least one. */
XShape any_shape(size_t most);

/* All of a row-major tensor; the handle is the same one. */
Window window_whole(XTensor *tensor);

/* Each makes a view and its model. */
Window window_slice(const Window *window, int axis, int64_t start, int64_t stop, int64_t step);
Window window_permute(const Window *window, const int *axes);
Window window_expand(const Window *window, XShape shape);

/* Whether strides can show the same elements in this shape. */
bool window_can_reshape(const Window *window, XShape shape);
Window window_reshape(const Window *window, XShape shape);

/* A random shape with as many elements. */
XShape window_other_shape(const Window *window);

/* A new handle, through a random chain of slices, permutations and reshapes. It is empty only if `window` is.
 */
Window window_random(const Window *window);

/* A random view of the given shape into a new sample, which has a little more room on every axis. */
Window window_into_sample(XMem *pool, XDType dtype, XShape shape, Sample *sample);

/* Reads and writes the model's bytes, where `beneath` holds those of the whole tensor. */
uint8_t *window_read(const Window *window, const uint8_t *beneath);
void window_write(const Window *window, uint8_t *beneath, const uint8_t *values);

static inline size_t window_bytes(const Window *window) {
    return window->count * xm_dtype_size(xm_dtype(window->tensor));
}

#define CHECK_WINDOW(window, beneath) \
    CHECK_HOLDS((window).tensor, window_read(&(window), beneath), window_bytes(&(window)))

/* For two windows on one tensor. */
bool windows_overlap(const Window *a, const Window *b);

#endif
