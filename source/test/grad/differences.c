#include "test/grad/differences.h"

#include "tensor/tensor.h"

static void write_values(XTensor *tensor, Array values, Array direction, double distance) {
    double *moved = test_buffer(((size_t)values.count + 1) * sizeof *moved);
    for (int64_t i = 0; i < values.count; i++)
        moved[i] = creal(values.at[i] + distance * direction.at[i]);
    CHECK_OK(xm_write(tensor, moved, (size_t)values.count * sizeof *moved));
}

XTensor *spread_view(XShape shape, double low, double high) {
    Array values = array_zeros(shape);
    for (int64_t i = 0; i < values.count; i++) {
        size_t other = random_below((size_t)i + 1);
        values.at[i] = values.at[other];
        values.at[other] =
            low + (high - low) * ((double)i + 0.1 + 0.8 * random_unit()) / (double)values.count;
    }
    XTensor *view = scattered_view(XM_F64, shape);
    write_values(view, values, values, 0);
    return view;
}

static double dot(Array a, Array b) {
    CHECK_EQUAL(a.count, b.count);
    double sum = 0;
    for (int64_t i = 0; i < a.count; i++)
        sum += creal(a.at[i] * b.at[i]);
    return sum;
}

static double loss_of(Function *function, XTensor *const *sources, Array weights) {
    XScope scope = xm_scope_begin();
    XTensor *result = function(sources);
    CHECK_MADE(result);
    double loss = dot(array_of(result), weights);
    xm_scope_end(scope);
    return loss;
}

/* A step may cross a corner of the function by chance, so a shorter one gets a second try. */
static void check_slope(Function *function, XTensor *const *sources, size_t which, Array weights,
                        Array gradient) {
    Array values = array_of(sources[which]);
    Array direction = array_random(XM_F64, values.shape);
    double expected = dot(gradient, direction);
    double tolerance = 2e-6 * (1 + sqrt(dot(gradient, gradient)));
    double slope = NAN;
    for (int tries = 0; tries < 2 && !(fabs(slope - expected) <= tolerance); tries++) {
        double step = tries == 0 ? 1e-6 : 1e-8;
        write_values(sources[which], values, direction, step);
        double above = loss_of(function, sources, weights);
        write_values(sources[which], values, direction, -step);
        slope = (above - loss_of(function, sources, weights)) / (2 * step);
        write_values(sources[which], values, direction, 0);
    }
    CHECK_THAT(fabs(slope - expected) <= tolerance,
               "source %zu has the slope %.9g, and its gradient gives %.9g", which, slope, expected);
}

void check_gradients(Function *function, XTensor *const *sources, size_t count) {
    XScope scope = xm_scope_begin();
    XTensor *gradients[MOST_SOURCES] = {NULL};
    XTape *tape = xm_tape_begin(sources, count);
    XTensor *result = function(sources);
    Array weights = array_random(XM_F64, result ? xm_shape(result) : XM_SCALAR);
    XTensor *weighted = xm_multiply(result, array_to_tensor(XM_F64, weights));
    CHECK_OK(xm_backward(tape, xm_sum(weighted, XM_ALL_AXES), gradients));
    for (size_t i = 0; i < count; i++) {
        XShape shape = xm_shape(sources[i]);
        CHECK(gradients[i]->row_major && !xm_is_sparse(gradients[i]) && gradients[i]->rank == shape.rank);
        CHECK_BYTES(tensor_dims(gradients[i]), shape.dim, (size_t)shape.rank * sizeof *shape.dim);
        CHECK(xm_pool_of(gradients[i]) == xm_pool_of(sources[i]));
        check_slope(function, sources, i, weights, array_of(gradients[i]));
    }
    xm_scope_end(scope);
}
