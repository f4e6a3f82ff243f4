/* Strided copies that are large enough to go by tiles, against a plain loop. */
#include <string.h>

#include "tensor/tensor.h"
#include "test/harness.h"

SUITE("device/tiling", ON_ALL);

enum { LEAST_ELEMENTS = 300000 };

static XShape large_shape(int rank) {
    XShape shape = {rank};
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        shape.dim[axis] = 1;
    while (count < LEAST_ELEMENTS) {
        int64_t *dim = &shape.dim[random_below((size_t)rank)];
        count /= *dim;
        *dim += 1 + (int64_t)random_below((size_t)*dim);
        count *= *dim;
    }
    return shape;
}

static XTensor *shuffle_axes(XTensor *tensor) {
    int axes[XM_MAX_RANK] = {0};
    for (int i = 0; i < tensor->rank; i++) {
        size_t other = random_below((size_t)i + 1);
        axes[i] = axes[other];
        axes[other] = i;
    }
    return xm_permute(tensor, tensor->rank, axes);
}

static size_t byte_of(const XTensor *view, int64_t element) {
    int64_t offset = view->offset;
    for (int axis = view->rank - 1; axis >= 0; element /= tensor_dims(view)[axis--])
        offset += element % tensor_dims(view)[axis] * tensor_strides(view)[axis];
    return (size_t)offset * view->element_bytes;
}

/* A tensor, and what it should hold. */
typedef struct {
    XTensor *tensor;
    char *values;
} Modelled;

static Modelled random_tensor(XDType dtype, XShape shape) {
    size_t bytes = (size_t)dims_count(shape.rank, shape.dim) * xm_dtype_size(dtype);
    char *values = test_buffer(bytes);
    random_fill(values, bytes);
    XTensor *tensor = xm_from_host(test_pool(), dtype, shape, values);
    CHECK_MADE(tensor);
    return (Modelled){tensor, values};
}

/* The destination is a window, so that a write outside it shows. */
static void check_copy(Modelled from, XTensor *source) {
    CHECK_MADE(source);
    XShape frame = xm_shape(source);
    int axis = (int)random_below((size_t)frame.rank);
    int64_t margin = random_between(0, 1);
    frame.dim[axis] += margin;
    Modelled to = random_tensor(xm_dtype(source), frame);
    XTensor *window = xm_slice(to.tensor, axis, margin, frame.dim[axis], 1);
    CHECK_OK(xm_copy_many(&window, &source, 1));
    for (int64_t i = 0, count = tensor_count(source); i < count; i++)
        memcpy(to.values + byte_of(window, i), from.values + byte_of(source, i), source->element_bytes);
    CHECK_HOLDS(to.tensor, to.values, tensor_bytes(to.tensor));
    xm_release(window);
    xm_release(to.tensor);
}

TEST(permuted_views_of_every_width_are_copied_exactly) {
    const XDType dtypes[] = {XM_U8, XM_F16, XM_F32, XM_F64, XM_C128, XM_VEC(XM_U8, 3)};
    for (size_t round = 0; round < 2 * COUNT_OF(dtypes); round++) {
        test_context("round %zu", round);
        Modelled from = random_tensor(dtypes[round / 2], large_shape((int)random_between(2, 7)));
        XTensor *view = round % 2 ? xm_slice(from.tensor, -1, 0, INT64_MAX, 2) : from.tensor;
        check_copy(from, shuffle_axes(view));
    }
}

TEST_WITH(copies_that_take_a_gpus_large_tiles_are_exact, ON_GPU | HEAVY) {
    const XDType dtypes[] = {XM_F32, XM_F64, XM_C128};
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        Modelled from = random_tensor(dtypes[i], XM_SHAPE(37, 101, 5, 1200 >> i | 1));
        check_copy(from, xm_permute(from.tensor, 4, (int[]){3, 0, 2, 1}));
    }
}

TEST(many_short_axes_are_copied_exactly) {
    XShape shape = {18};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = 2;
    Modelled from = random_tensor(XM_F32, shape);
    check_copy(from, shuffle_axes(from.tensor));
}

TEST(a_source_that_repeats_is_copied_exactly) {
    Modelled from = random_tensor(XM_F32, XM_SHAPE(301, 1, 203));
    check_copy(from, xm_transpose(xm_expand(from.tensor, XM_SHAPE(301, 5, 203)), 0, 2));
    check_copy(from, xm_transpose(xm_expand(from.tensor, XM_SHAPE(301, 5, 203)), 1, 2));
}

TEST_WITH(a_tensor_of_over_two_billion_elements_is_summed_and_transposed, ON_GPU | HEAVY) {
    enum { ROWS = 50021, COLUMNS = 45007 };
    Modelled left = random_tensor(XM_U8, XM_SHAPE(ROWS, 1));
    Modelled top = random_tensor(XM_U8, XM_SHAPE(COLUMNS));
    XTensor *transposed = xm_contiguous(xm_transpose(xm_add(left.tensor, top.tensor), 0, 1));
    CHECK(xm_element_count(transposed) > INT32_MAX);
    char *expected = test_buffer(ROWS);
    for (int64_t column = COLUMNS - 1; column >= 0; column -= 1009) {
        for (size_t row = 0; row < ROWS; row++)
            expected[row] = (char)(left.values[row] + top.values[column]);
        CHECK_HOLDS(xm_select(transposed, 0, column), expected, ROWS);
    }
}
