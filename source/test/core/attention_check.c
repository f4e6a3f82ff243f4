#include "test/core/attention_check.h"

#include "tensor/element.h"

const Variant variants[VARIANTS] = {{XM_F32, 8, false, 3e-5},  {XM_F32, 8, true, 1e-2},
                                    {XM_F32, 68, false, 3e-5}, {XM_F32, 68, true, 1e-2},
                                    {XM_F32, 5, false, 3e-5},  {XM_F64, 8, false, 1e-13},
                                    {XM_BF16, 8, false, 2e-2}, {XM_BF16, 72, false, 2e-2},
                                    {XM_F16, 16, false, 3e-3}, {XM_F16, 136, false, 3e-3}};

/* ---- operands ---- */

XShape shape_of(Size size, int input) {
    int heads = input != Q && size.key_heads ? size.key_heads : size.heads;
    return XM_SHAPE(size.sequences, input == Q ? size.queries : size.keys, heads, size.width);
}

XTensor *random_tensor(XDType dtype, XShape shape, double scale) {
    Array array = array_random(dtype, shape);
    for (int64_t i = 0; i < array.count; i++)
        array.at[i] *= scale;
    return array_to_tensor(dtype, array);
}

void draw_inputs(XDType dtype, Size size, double sharpness, XTensor **inputs) {
    for (int i = 0; i < INPUTS; i++)
        inputs[i] = random_tensor(dtype, shape_of(size, i), i == V ? 1 : sqrt(sharpness));
}

Value *row_of(Array array, int head, int row) {
    const int64_t *dim = array.shape.dim + array.shape.rank - 3;
    return array.at + ((head / dim[1] * dim[0] + row) * dim[1] + head % dim[1]) * dim[2];
}

XTensor *positions(XTensor *tensor, int begin, int end) {
    return xm_slice(tensor, 1, begin, end, 1);
}

static Size size_of(XTensor *const *inputs) {
    XShape q = xm_shape(inputs[Q]);
    XShape k = xm_shape(inputs[K]);
    int leading = q.rank - 3;
    Size size = {1,
                 (int)q.dim[leading],
                 (int)k.dim[leading],
                 (int)q.dim[leading + 1],
                 (int)q.dim[leading + 2],
                 (int)k.dim[leading + 1]};
    for (int axis = 0; axis < leading; axis++)
        size.sequences *= (int)q.dim[axis];
    return size;
}

/* ---- the reference ---- */

typedef struct {
    Size size;
    Options options;
    XShape sequences, scores;
    Array input[INPUTS], bias, lengths, d_result;
    Expected out;
} Reference;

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

static Array bias_of(const XTensor *mask) {
    Array bias = array_of(xm_cast(mask, XM_F64));
    for (int64_t i = 0; i < bias.count && xm_dtype(mask) == XM_BOOL; i++)
        bias.at[i] = bias.at[i] != 0 ? 0 : -INFINITY;
    return bias;
}

/* A key that a query sees. */
typedef struct {
    int key;
    int64_t in_bias;
    double weight;
} Seen;

static int find_seen(const Reference *r, int head, int query, Seen *seen) {
    Size size = r->size;
    int end = r->options.keys == XM_CAUSAL ? query + 1 + size.keys - size.queries : size.keys;
    if (r->options.lengths)
        end = (int)fmin(
            end, creal(r->lengths.at[broadcast_source(r->lengths.shape, r->sequences, head / size.heads)]));
    int count = 0;
    for (int key = 0; key < end; key++) {
        int64_t score = ((int64_t)head * size.queries + query) * size.keys + key;
        int64_t in_bias = r->options.mask ? broadcast_source(r->bias.shape, r->scores, score) : 0;
        if (creal(r->bias.at[in_bias]) != -INFINITY)
            seen[count++] = (Seen){key, in_bias};
    }
    return count;
}

static void work_out_query(const Reference *r, int head, int query, Seen *seen) {
    int width = r->size.width;
    int key_head = head / (r->size.heads / r->size.key_heads);
    double scale = r->options.scale != 0 ? r->options.scale : 1 / sqrt(width);
    const Seen *end = seen + find_seen(r, head, query, seen);
    const Value *q = row_of(r->input[Q], head, query);
    const Value *d_result = row_of(r->d_result, head, query);
    double most = -INFINITY;
    double total = 0;
    double mean = 0;
    for (Seen *s = seen; s < end; s++) {
        s->weight =
            scale * dot(q, row_of(r->input[K], key_head, s->key), width) + creal(r->bias.at[s->in_bias]);
        most = fmax(most, s->weight);
    }
    for (Seen *s = seen; s < end; s++)
        total += s->weight = exp(s->weight - most);
    for (Seen *s = seen; s < end; s++) {
        s->weight /= total;
        mean += s->weight * dot(d_result, row_of(r->input[V], key_head, s->key), width);
    }
    for (const Seen *s = seen; s < end; s++) {
        const Value *v = row_of(r->input[V], key_head, s->key);
        double slope = s->weight * (dot(d_result, v, width) - mean);
        add_row(row_of(r->out.result, head, query), s->weight, v, width);
        add_row(row_of(r->out.gradient[Q], head, query), scale * slope, row_of(r->input[K], key_head, s->key),
                width);
        add_row(row_of(r->out.gradient[K], key_head, s->key), scale * slope, q, width);
        add_row(row_of(r->out.gradient[V], key_head, s->key), s->weight, d_result, width);
        r->out.gradient[INPUTS].at[s->in_bias] += slope;
    }
}

Expected work_out(Options options, XTensor *const *inputs, const XTensor *d_result) {
    Size size = size_of(inputs);
    XShape shape = xm_shape(inputs[Q]);
    Reference r = {size, options, shape, shape, .d_result = array_of(d_result), .out = {array_zeros(shape)}};
    r.sequences.rank -= 3;
    r.scores.dim[shape.rank - 3] = size.heads;
    r.scores.dim[shape.rank - 2] = size.queries;
    r.scores.dim[shape.rank - 1] = size.keys;
    for (int i = 0; i < INPUTS; i++) {
        r.input[i] = array_of(inputs[i]);
        r.out.gradient[i] = array_zeros(r.input[i].shape);
    }
    r.bias = options.mask ? bias_of(options.mask) : array_zeros(XM_SCALAR);
    r.out.gradient[INPUTS] = array_zeros(r.bias.shape);
    if (options.lengths)
        r.lengths = array_of(xm_cast(options.lengths, XM_F64));

    Seen *seen = test_buffer(sizeof *seen * (size_t)(size.keys + 1));
    for (int head = 0; head < size.sequences * size.heads; head++)
        for (int query = 0; query < size.queries; query++)
            work_out_query(&r, head, query, seen);
    return r.out;
}

/* ---- the checks ---- */

Outcome attend(XTensor *const *sources, size_t count, XTensor *const *inputs, Options options,
               const XTensor *d_result) {
    XTape *tape = xm_tape_begin(sources, count);
    Outcome outcome = {
        xm_attention_with(inputs[Q], inputs[K], inputs[V], options.mask ? options.mask : XM_NONE,
                          options.lengths ? options.lengths : XM_NONE, options.keys, options.scale)};
    CHECK_OK(xm_backward(tape, xm_sum(xm_multiply(outcome.result, d_result), XM_ALL_AXES), outcome.gradient));
    return outcome;
}

Outcome attend_as(Variant variant, XTensor *const *inputs, Options options, const XTensor *d_result) {
    bool before = xm_allow_tf32(variant.in_tf32);
    Outcome outcome = attend(inputs, INPUTS, inputs, options, d_result);
    xm_allow_tf32(before);
    return outcome;
}

void check_inputs(XTensor *const *inputs, Options options, double tolerance) {
    XTensor *d_result = random_tensor(xm_dtype(inputs[Q]), xm_shape(inputs[Q]), 1);
    Expected expected = work_out(options, inputs, d_result);
    Size size = size_of(inputs);
    test_context("%d x (%d queries, %d keys) x %d heads of %d on %d, %s, %s%s%s", size.sequences,
                 size.queries, size.keys, size.heads, size.width, size.key_heads,
                 dtype_text(xm_dtype(inputs[Q])).text, options.keys == XM_CAUSAL ? "causal" : "all keys",
                 options.mask ? ", a mask" : "", options.lengths ? ", lengths" : "");
    XTensor *sources[] = {inputs[Q], inputs[K], inputs[V], options.mask};
    bool has_bias = options.mask && xm_dtype(options.mask) != XM_BOOL;
    Outcome outcome = attend(sources, INPUTS + (size_t)has_bias, inputs, options, d_result);
    CHECK_CLOSE(outcome.result, expected.result, tolerance);
    CHECK_CLOSE(outcome.gradient[Q], expected.gradient[Q], tolerance);
    CHECK_CLOSE(outcome.gradient[K], expected.gradient[K], tolerance);
    CHECK_CLOSE(outcome.gradient[V], expected.gradient[V], tolerance);
    if (has_bias)
        CHECK_CLOSE(outcome.gradient[INPUTS], expected.gradient[INPUTS],
                    fmax(tolerance, epsilon_of(xm_dtype(options.mask))));
}
