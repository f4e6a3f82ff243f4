#include "test/support/window.h"

#include <string.h>

XShape any_shape(size_t most) {
    XShape shape = {.rank = (int)random_below(5)};
    for (int axis = 0; axis < shape.rank; axis++) {
        size_t length = 1 + random_below(min_size(most, shape.rank < 3 ? 70 : 9));
        shape.dim[axis] = (int64_t)length;
        most /= length;
    }
    return shape;
}

static Window window_new(XTensor *tensor, XShape shape) {
    CHECK_MADE(tensor);
    CHECK_SHAPE(tensor, shape);
    return (Window){tensor, shape, shape_count(shape), test_buffer(shape_count(shape) * sizeof(size_t))};
}

static void index_of(const XShape *shape, size_t number, int64_t *index) {
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        index[axis] = (int64_t)number % shape->dim[axis];
        number /= (size_t)shape->dim[axis];
    }
}

static size_t element_at(const Window *window, const int64_t *index) {
    int64_t number = 0;
    for (int axis = 0; axis < window->shape.rank; axis++)
        number = number * window->shape.dim[axis] + index[axis];
    return window->elements[number];
}

Window window_whole(XTensor *tensor) {
    Window window = window_new(tensor, xm_shape(tensor));
    for (size_t i = 0; i < window.count; i++)
        window.elements[i] = i;
    return window;
}

static int64_t bound_as_python(int64_t bound, int64_t length) {
    if (bound < 0)
        bound += length;
    return bound < 0 ? 0 : bound > length ? length : bound;
}

Window window_slice(const Window *window, int axis, int64_t start, int64_t stop, int64_t step) {
    XShape shape = window->shape;
    int64_t first = bound_as_python(start, shape.dim[axis]);
    int64_t end = bound_as_python(stop, shape.dim[axis]);
    shape.dim[axis] = 0;
    for (int64_t at = first; at < end; at += step)
        shape.dim[axis]++;

    Window view = window_new(xm_slice(window->tensor, axis, start, stop, step), shape);
    for (size_t i = 0; i < view.count; i++) {
        int64_t index[XM_MAX_RANK] = {0};
        index_of(&shape, i, index);
        index[axis] = first + index[axis] * step;
        view.elements[i] = element_at(window, index);
    }
    return view;
}

Window window_permute(const Window *window, const int *axes) {
    XShape shape = window->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = window->shape.dim[axes[axis]];

    Window view = window_new(xm_permute(window->tensor, shape.rank, axes), shape);
    for (size_t i = 0; i < view.count; i++) {
        int64_t index[XM_MAX_RANK] = {0};
        int64_t source[XM_MAX_RANK] = {0};
        index_of(&shape, i, index);
        for (int axis = 0; axis < shape.rank; axis++)
            source[axes[axis]] = index[axis];
        view.elements[i] = element_at(window, source);
    }
    return view;
}

Window window_expand(const Window *window, XShape shape) {
    Window view = window_new(xm_expand(window->tensor, shape), shape);
    for (size_t i = 0; i < view.count; i++) {
        int64_t index[XM_MAX_RANK] = {0};
        index_of(&shape, i, index);
        int64_t *source = index + (shape.rank - window->shape.rank);
        for (int axis = 0; axis < window->shape.rank; axis++)
            source[axis] %= window->shape.dim[axis];
        view.elements[i] = element_at(window, source);
    }
    return view;
}

bool window_can_reshape(const Window *window, XShape shape) {
    if (window->count == 0)
        return true;

    /* The first step along each axis gives the only stride that could do. */
    size_t strides[XM_MAX_RANK] = {0};
    size_t inner = 1;
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        if (shape.dim[axis] > 1)
            strides[axis] = window->elements[inner] - window->elements[0];
        inner *= (size_t)shape.dim[axis];
    }
    for (size_t i = 0; i < window->count; i++) {
        int64_t index[XM_MAX_RANK] = {0};
        index_of(&shape, i, index);
        size_t element = window->elements[0];
        for (int axis = 0; axis < shape.rank; axis++)
            element += (size_t)index[axis] * strides[axis];
        if (element != window->elements[i])
            return false;
    }
    return true;
}

Window window_reshape(const Window *window, XShape shape) {
    Window view = window_new(xm_reshape(window->tensor, shape), shape);
    memcpy(view.elements, window->elements, view.count * sizeof(size_t));
    return view;
}

XShape window_other_shape(const Window *window) {
    XShape shape = {.rank = (int)random_between(1, 4)};
    size_t left = window->count;
    for (int axis = 0; axis < shape.rank - 1; axis++) {
        size_t length = 1 + random_below(12);
        while (left % length != 0)
            length--;
        shape.dim[axis] = (int64_t)length;
        left /= length;
    }
    shape.dim[shape.rank - 1] = (int64_t)left;
    return shape;
}

static void random_axes(int rank, int *axes) {
    for (int axis = 0; axis < rank; axis++) {
        size_t place = random_below((size_t)axis + 1);
        axes[axis] = axes[place];
        axes[place] = axis;
    }
}

static Window random_step(const Window *window) {
    if (window->shape.rank > 0 && window->count > 0 && random_below(2) == 0) {
        int axis = (int)random_below((size_t)window->shape.rank);
        int64_t length = window->shape.dim[axis];
        int64_t start = random_between(0, length / 2);
        return window_slice(window, axis, start, random_between(start + 1, length + 1), random_between(1, 3));
    }
    XShape shape = window_other_shape(window);
    if (random_below(2) == 0 && window_can_reshape(window, shape))
        return window_reshape(window, shape);
    int axes[XM_MAX_RANK] = {0};
    random_axes(window->shape.rank, axes);
    return window_permute(window, axes);
}

Window window_random(const Window *window) {
    Window view = random_step(window);
    for (size_t steps = random_below(4); steps > 0; steps--) {
        Window next = random_step(&view);
        xm_release(view.tensor);
        view = next;
    }
    return view;
}

Window window_into_sample(XMem *pool, XDType dtype, XShape shape, Sample *sample) {
    int axes[XM_MAX_RANK] = {0};
    int64_t steps[XM_MAX_RANK] = {0};
    random_axes(shape.rank, axes);
    XShape roomy = shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        steps[axis] = random_below(4) == 0 ? 2 : 1;
        roomy.dim[axes[axis]] = shape.dim[axis] * steps[axis] + random_between(0, 1);
    }
    *sample = sample_of(pool, dtype, roomy);

    Window whole = window_whole(sample->tensor);
    Window view = window_permute(&whole, axes);
    for (int axis = 0; axis < shape.rank; axis++) {
        int64_t span = shape.dim[axis] * steps[axis];
        int64_t start = view.shape.dim[axis] - span;
        view = window_slice(&view, axis, start, start + span, steps[axis]);
    }
    return view;
}

uint8_t *window_read(const Window *window, const uint8_t *beneath) {
    size_t size = xm_dtype_size(xm_dtype(window->tensor));
    uint8_t *values = test_buffer(window->count * size);
    for (size_t i = 0; i < window->count; i++)
        memcpy(values + i * size, beneath + window->elements[i] * size, size);
    return values;
}

void window_write(const Window *window, uint8_t *beneath, const uint8_t *values) {
    size_t size = xm_dtype_size(xm_dtype(window->tensor));
    for (size_t i = 0; i < window->count; i++)
        memcpy(beneath + window->elements[i] * size, values + i * size, size);
}

bool windows_overlap(const Window *a, const Window *b) {
    for (size_t i = 0; i < a->count; i++)
        for (size_t j = 0; j < b->count; j++)
            if (a->elements[i] == b->elements[j])
                return true;
    return false;
}
