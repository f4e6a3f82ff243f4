/* Attention and its gradients, against plain loops in f64. */
#include <string.h>

#include "test/core/reference.h"

SUITE("core/attention", ON_ALL);

enum { Q, K, V, INPUTS };

typedef struct {
    int sequences, queries, keys, heads, width;
} Size;

static XShape shape_of(Size size, int input) {
    return XM_SHAPE(size.sequences, input == Q ? size.queries : size.keys, size.heads, size.width);
}

/* ---- the reference ---- */

typedef struct {
    Size size;
    XAttention keys;
    Array input[INPUTS], d_result;
    Array result, gradient[INPUTS];
} Reference;

static Value *row_of(Array array, int head, int row) {
    const int64_t *dim = array.shape.dim + array.shape.rank - 3;
    return array.at + ((head / dim[1] * dim[0] + row) * dim[1] + head % dim[1]) * dim[2];
}

static double dot(const Value *a, const Value *b, int width) {
    double sum = 0;
    for (int i = 0; i < width; i++)
        sum += creal(a[i]) * creal(b[i]);
    return sum;
}

static void add_row(Value *to, double factor, const Value *from, int width) {
    for (int i = 0; i < width; i++)
        to[i] += factor * from[i];
}

static void work_out_query(const Reference *r, int head, int query, double *weights) {
    int width = r->size.width;
    int seen = r->keys == XM_CAUSAL ? query + 1 + r->size.keys - r->size.queries : r->size.keys;
    const Value *q = row_of(r->input[Q], head, query);
    const Value *d_result = row_of(r->d_result, head, query);
    double most = -INFINITY;
    double total = 0;
    double mean = 0;
    for (int key = 0; key < seen; key++) {
        weights[key] = dot(q, row_of(r->input[K], head, key), width) / sqrt(width);
        most = fmax(most, weights[key]);
    }
    for (int key = 0; key < seen; key++)
        total += weights[key] = exp(weights[key] - most);
    for (int key = 0; key < seen; key++) {
        weights[key] /= total;
        mean += weights[key] * dot(d_result, row_of(r->input[V], head, key), width);
    }
    for (int key = 0; key < seen; key++) {
        const Value *v = row_of(r->input[V], head, key);
        double slope = weights[key] * (dot(d_result, v, width) - mean) / sqrt(width);
        add_row(row_of(r->result, head, query), weights[key], v, width);
        add_row(row_of(r->gradient[Q], head, query), slope, row_of(r->input[K], head, key), width);
        add_row(row_of(r->gradient[K], head, key), slope, q, width);
        add_row(row_of(r->gradient[V], head, key), weights[key], d_result, width);
    }
}

static Reference work_out(Size size, XAttention keys, XTensor *const *inputs, const XTensor *d_result) {
    Reference r = {size, keys, .d_result = array_of(d_result), .result = array_zeros(xm_shape(d_result))};
    for (int i = 0; i < INPUTS; i++) {
        r.input[i] = array_of(inputs[i]);
        r.gradient[i] = array_zeros(r.input[i].shape);
    }
    double *weights = test_buffer(sizeof *weights * (size_t)(size.keys + 1));
    for (int head = 0; head < size.sequences * size.heads; head++)
        for (int query = 0; query < size.queries; query++)
            work_out_query(&r, head, query, weights);
    return r;
}

/* ---- the checks ---- */

static XTensor *random_tensor(XDType dtype, XShape shape, double scale) {
    Array array = array_random(dtype, shape);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] *= scale;
    return array_to_tensor(dtype, array);
}

static void check_inputs(Size size, XAttention keys, XTensor *const *inputs, double tolerance) {
    test_context("%d x (%d queries, %d keys) x %d heads of %d, %s", size.sequences, size.queries, size.keys,
                 size.heads, size.width, keys == XM_CAUSAL ? "causal" : "all keys");
    XTensor *d_result = random_tensor(xm_dtype(inputs[Q]), xm_shape(inputs[Q]), 1);
    Reference expected = work_out(size, keys, inputs, d_result);
    CHECK_CLOSE(xm_attention(inputs[Q], inputs[K], inputs[V], keys), expected.result, tolerance);
}

/* The scores spread in proportion to `sharpness`. */
static void check_size(XDType dtype, Size size, double sharpness, double tolerance) {
    XTensor *inputs[INPUTS];
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = random_tensor(dtype, shape_of(size, i), i == V ? 1 : sqrt(sharpness));
    check_inputs(size, XM_CAUSAL, inputs, tolerance);
    check_inputs(size, XM_ALL_KEYS, inputs, tolerance);
}

static const Size awkward[] = {{1, 1, 1, 1, 1},   {2, 5, 5, 3, 7},     {1, 131, 131, 1, 64}, {2, 1, 70, 2, 32},
                               {1, 37, 150, 1, 8}, {1, 200, 67, 2, 4},  {1, 66, 70, 1, 128},  {1, 17, 33, 1, 68},
                               {1, 9, 35, 1, 256}, {1, 257, 257, 1, 12}};

TEST(awkward_sizes_agree_with_the_reference) {
    for (size_t i = 0; i < COUNT_OF(awkward); i++) {
        check_size(XM_F32, awkward[i], 4, 2e-5);
        check_size(XM_F64, awkward[i], 4, 1e-13);
    }
}
