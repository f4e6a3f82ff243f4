/* Random graphs of operations and views, in which values are used many times or never. */
#include "test/grad/differences.h"

SUITE("grad/graph", ON_ALL);

enum { SIDE = 4, STEPS = 14, KINDS = 20, GRAPHS = 60 };

static uint64_t graph_seed;

/* A view of a square that is a square too. */
static XTensor *some_view(XTensor *x, uint64_t bits) {
    XShape square = XM_SHAPE(SIDE, SIDE);
    int axis = (int)(bits >> 8 & 1);
    switch (bits % 6) {
    case 0:
        return xm_transpose(x, 0, 1);
    case 1:
        return xm_expand(xm_select(x, axis, (int64_t)(bits >> 9 & 3)), square);
    case 2:
        return xm_expand(xm_slice(x, axis, 1, 2, 1), square);
    default:
        return x;
    }
}

static XTensor *some_operation(XTensor *a, XTensor *b, uint64_t bits) {
    XShape square = XM_SHAPE(SIDE, SIDE);
    int axis = (int)(bits >> 8 & 1);
    XTensor *halves[] = {xm_slice(a, axis, 0, SIDE, 2), xm_slice(b, axis, (int64_t)(bits >> 9 & 1), SIDE, 2)};
    switch (bits % KINDS) {
    case 0:
        return xm_subtract(a, b);
    case 1:
        return xm_multiply(a, xm_tanh(b));
    case 2:
        return xm_scale(xm_matmul(a, xm_sin(b)), 0.3);
    case 3:
        return xm_sin(xm_matmul(a, b));
    case 4:
        return xm_gelu(a);
    case 5:
        return xm_clone(a);
    case 6:
        return xm_contiguous(a);
    case 7:
        return xm_concatenate(halves, 2, axis);
    case 8:
        return xm_reshape(xm_stack(halves, 2, 1), square);
    case 9:
        return xm_expand(xm_mean(a, XM_AXIS(axis) | XM_KEEP_AXES), square);
    case 10:
        return xm_gather(a, axis, xm_from_host(test_pool(), XM_I8, XM_SHAPE(SIDE), (int8_t[]){3, 0, 3, 1}));
    case 11:
        return xm_sin(xm_einsum("ij,ki->jk", a, b));
    case 12:
        return xm_add(xm_to_sparse(a), b);
    case 13:
        return xm_concatenate((XTensor *[]){xm_clone(halves[1]), xm_negate(halves[0])}, 2, axis);
    case 14:
        return xm_add_by_labels("ij,ji", a, b);
    default:
        return xm_add(a, b);
    }
}

static XTensor *random_graph(XTensor *const *sources) {
    uint64_t state = graph_seed;
    XTensor *values[MOST_SOURCES + STEPS] = {sources[0], sources[1], sources[2]};
    size_t count = MOST_SOURCES;
    for (; count < COUNT_OF(values); count++) {
        XTensor *recent = values[count - 1 - random_next(&state) % 3];
        XTensor *any = values[random_next(&state) % count];
        XTensor *a = some_view(recent, random_next(&state));
        XTensor *b = some_view(any, random_next(&state));
        values[count] = some_operation(a, b, random_next(&state));
    }
    return xm_add(values[count - 1], values[count - 2]);
}

TEST(random_graphs_match_finite_differences) {
    for (int graph = 0; graph < GRAPHS; graph++) {
        test_context("graph %d", graph);
        XScope scope = xm_scope_begin();
        graph_seed = random_bits();
        XTensor *sources[MOST_SOURCES];
        for (size_t i = 0; i < MOST_SOURCES; i++) {
            XTensor *view = spread_view(XM_SHAPE(SIDE, SIDE), -1, 1);
            sources[i] = random_below(2) ? view : array_to_tensor(XM_F64, array_of(view));
        }
        if (random_below(4) == 0)
            sources[2] = xm_transpose(sources[0], 0, 1);
        if (random_below(4) == 0)
            CHECK_MADE(xm_pack(sources, MOST_SOURCES));
        check_gradients(random_graph, sources, 1 + random_below(MOST_SOURCES));
        xm_scope_end(scope);
    }
}
