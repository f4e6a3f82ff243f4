/* The operations together, as a small network with a sparse input. */
#include "test/core/reference.h"

SUITE("core/training", ON_ALL);

enum { ROWS = 6, INPUTS = 5, HIDDEN = 4, CLASSES = 3 };
enum { FIRST, BIAS, SECOND, PARAMETERS };

typedef XTensor *(*Activation)(const XTensor *x);

typedef struct {
    Activation activation;
    XTensor *input, *labels;
    XTensor *weights[PARAMETERS];
} Network;

/* Its values are the same in every run, and none lies at the corner of relu. */
static Network new_network(Activation activation) {
    const XShape shapes[PARAMETERS] = {XM_SHAPE(INPUTS, HIDDEN), XM_SHAPE(HIDDEN), XM_SHAPE(HIDDEN, CLASSES)};
    const int64_t keys[] = {0, 3, 6, 12, 14, 18, 24, 25, 27};
    const double values[] = {1, -2, 1.5, 1, 0.5, -1, 2, -1, 1};
    Network network = {
        .activation = activation,
        .input = xm_sparse(test_pool(), XM_F64, XM_SHAPE(ROWS, INPUTS), COUNT_OF(keys), keys, values),
        .labels = xm_from_host(test_pool(), XM_U8, XM_SHAPE(ROWS), (uint8_t[]){0, 1, 2, 2, 1, 0}),
    };
    for (int i = 0; i < PARAMETERS; i++) {
        network.weights[i] = xm_empty(test_pool(), XM_F64, shapes[i]);
        CHECK_OK(xm_fill_normal(network.weights[i], 0, 1, (uint64_t)i));
    }
    return network;
}

static XTensor *total_loss(const Network *network) {
    XTensor *sums = xm_add(xm_matmul(network->input, network->weights[FIRST]), network->weights[BIAS]);
    XTensor *logits = xm_matmul(network->activation(sums), network->weights[SECOND]);
    return xm_sum(xm_cross_entropy(logits, network->labels), XM_ALL_AXES);
}

static double loss_of(const Network *network) {
    return creal(array_of(total_loss(network)).at[0]);
}

/* They stay NULL if it fails. */
static void find_gradients(const Network *network, XTensor **gradients) {
    XTape *tape = xm_tape_begin(network->weights, PARAMETERS);
    xm_backward(tape, total_loss(network), gradients);
}

static double loss_after_nudge(Network network, int parameter, int64_t index, double nudge) {
    Array values = array_of(network.weights[parameter]);
    values.at[index] += nudge;
    network.weights[parameter] = array_to_tensor(XM_F64, values);
    return loss_of(&network);
}

static void check_gradients(Activation activation) {
    const double nudge = 1e-6;
    Network network = new_network(activation);
    XTensor *gradients[PARAMETERS] = {NULL};
    find_gradients(&network, gradients);
    for (int parameter = 0; parameter < PARAMETERS; parameter++) {
        Array slopes = array_zeros(xm_shape(network.weights[parameter]));
        for (int64_t i = 0; i < slopes.count; i++) {
            double above = loss_after_nudge(network, parameter, i, nudge);
            double below = loss_after_nudge(network, parameter, i, -nudge);
            slopes.at[i] = (above - below) / (2 * nudge);
        }
        CHECK_CLOSE(gradients[parameter], slopes, 1e-7);
    }
}

TEST(gradients_match_finite_differences) {
    check_gradients(xm_relu);
    check_gradients(xm_tanh);
}

static void train(Network *network, int steps) {
    const XAdamW settings = {.rate = 0.1, .beta1 = 0.9, .beta2 = 0.99, .epsilon = 1e-8};
    XTensor *means[PARAMETERS];
    XTensor *squares[PARAMETERS];
    for (int i = 0; i < PARAMETERS; i++) {
        means[i] = xm_zeros(test_pool(), XM_F64, xm_shape(network->weights[i]));
        squares[i] = xm_clone(means[i]);
    }
    for (int step = 1; step <= steps; step++) {
        XScope scope = xm_scope_begin();
        XTensor *gradients[PARAMETERS] = {NULL};
        find_gradients(network, gradients);
        CHECK_OK(xm_adamw(network->weights, gradients, means, squares, PARAMETERS, step, settings));
        xm_scope_end(scope);
    }
}

TEST(training_learns_without_crossing_the_bus) {
    Network network = new_network(xm_tanh);
    CHECK(loss_of(&network) > 1);
    uint64_t transfers = xm_transfer_count(XM_HOST_TO_GPU) + xm_transfer_count(XM_GPU_TO_HOST);
    train(&network, 80);
    CHECK_EQUAL(xm_transfer_count(XM_HOST_TO_GPU) + xm_transfer_count(XM_GPU_TO_HOST), transfers);
    CHECK(loss_of(&network) < 0.1);
}

enum { THREADS = 4, SHARED_STEPS = 10 };

typedef struct {
    Network start, end;
    XStream *streams[THREADS];
} Shared;

static void train_a_clone(size_t index, void *context) {
    const Shared *shared = context;
    if (shared->streams[index])
        CHECK_OK(xm_stream_set_current(shared->streams[index]));
    XScope scope = xm_scope_begin();
    Network network = shared->start;
    for (int i = 0; i < PARAMETERS; i++)
        network.weights[i] = xm_clone(network.weights[i]);
    train(&network, SHARED_STEPS);
    for (int i = 0; i < PARAMETERS; i++)
        CHECK_SAME(network.weights[i], shared->end.weights[i]);
    xm_scope_end(scope);
}

TEST(threads_on_their_own_streams_reach_the_same_bits) {
    Shared shared = {.start = new_network(xm_tanh), .end = new_network(xm_tanh)};
    for (size_t i = 0; i < THREADS && test_device() != XM_CPU; i++)
        shared.streams[i] = extra_stream();
    queue_slow_work();
    train(&shared.end, SHARED_STEPS);
    run_threads(THREADS, train_a_clone, &shared);
}

TEST(each_failed_allocation_is_reported_and_leaves_nothing) {
    Network network = new_network(xm_relu);
    size_t live = xm_pool_stat(test_pool(), XM_LIVE_BYTES);
    bool failed = true;
    for (size_t nth = 1; failed; nth++) {
        XScope scope = xm_scope_begin();
        XTensor *gradients[PARAMETERS] = {NULL};
        malloc_fail_nth(nth);
        find_gradients(&network, gradients);
        XTensor *sparse = xm_to_sparse(gradients[FIRST]);
        XTensor *sum = xm_add(sparse, sparse);
        failed = malloc_stop_failing();
        CHECK(sum || (failed && xm_last_status() == XM_ERR_NO_MEMORY));
        xm_scope_end(scope);
        CHECK_EQUAL(xm_pool_stat(test_pool(), XM_LIVE_BYTES), live);
    }
}
