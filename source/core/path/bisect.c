/* The multilevel scheme: merge vertices in pairs until few are left, cut those, and improve the cut at each
 * level on the way back. */
#include "core/path/bisect.h"

enum {
    FEW_VERTICES = 12,
    FIRST_CUTS = 4,
    FEWEST_PARTS = 6,        /* no vertex grows beyond one such part of the whole */
    MOST_PINS_TO_MERGE = 16, /* a larger net says little about which vertices belong together */
    NONE = -1
};

/* The arrays have room for the vertices of the first level. */
typedef struct {
    int32_t total, least;
    Cutter *cutter;
    Random *random;
    Arrays arrays;
    int32_t *list, *rated;
    double *ratings;
    uint8_t *spare_sides;
} Bisection;

static void shuffle_list(Bisection *state, int32_t count) {
    for (int32_t i = 0; i < count; i++) {
        int32_t other = draw_below(state->random, i + 1);
        state->list[i] = state->list[other];
        state->list[other] = i;
    }
}

static void cut_at_random(Bisection *state, const Hypergraph *graph) {
    Hypergraph trial = *graph;
    trial.sides = state->spare_sides;
    int64_t lightest = INT64_MAX;
    for (int i = 0; i < FIRST_CUTS; i++) {
        int32_t weights[2] = {0};
        shuffle_list(state, graph->vertex_count);
        for (const int32_t *vertex = state->list; vertex < state->list + graph->vertex_count; vertex++) {
            trial.sides[*vertex] = weights[1] < weights[0];
            weights[trial.sides[*vertex]] += graph->weights[*vertex];
        }
        const int64_t cut = cut_improve(state->cutter, &trial, state->least);
        if (cut < lightest) {
            lightest = cut;
            memcpy(graph->sides, trial.sides, (size_t)graph->vertex_count);
        }
    }
}

/* The unmerged neighbour that is most tightly bound for its weight, or else the vertex itself. */
static int32_t find_mate(Bisection *state, const Hypergraph *graph, int32_t vertex, const int32_t *merged) {
    int32_t rated_count = 0;
    for (int32_t at = graph->starts[vertex]; at < graph->starts[vertex + 1]; at++) {
        const Net *net = &graph->nets[graph->nets_of_each[at]];
        for (int32_t i = 0; i < net->pin_count && net->pin_count <= MOST_PINS_TO_MERGE; i++) {
            const int32_t other = graph->pins[net->first_pin + i];
            if (other == vertex || merged[other] != NONE)
                continue;
            if (state->ratings[other] == 0)
                state->rated[rated_count++] = other;
            state->ratings[other] += (double)net->weight / (net->pin_count - 1);
        }
    }
    int32_t mate = vertex;
    double best = 0;
    for (const int32_t *other = state->rated; other < state->rated + rated_count; other++) {
        double rating = state->ratings[*other] / graph->weights[*other] * draw_between(state->random, 1, 1.1);
        state->ratings[*other] = 0;
        if (rating > best && graph->weights[vertex] + graph->weights[*other] <= state->total / FEWEST_PARTS) {
            best = rating;
            mate = *other;
        }
    }
    return mate;
}

/* Gives each vertex its number on the next level, and returns how many those are. */
static int32_t pair_up(Bisection *state, const Hypergraph *graph, int32_t *merged) {
    int32_t pairs = 0;
    shuffle_list(state, graph->vertex_count);
    for (int32_t vertex = 0; vertex < graph->vertex_count; vertex++)
        merged[vertex] = NONE;
    for (const int32_t *vertex = state->list; vertex < state->list + graph->vertex_count; vertex++)
        if (merged[*vertex] == NONE) {
            int32_t mate = find_mate(state, graph, *vertex, merged);
            merged[*vertex] = merged[mate] = pairs++;
        }
    state->cutter->work += (uint64_t)graph->pin_count;
    return pairs;
}

static void merge(Bisection *state, const Hypergraph *fine, const int32_t *merged, Hypergraph *coarse) {
    int32_t *latest_net = state->list;
    for (int32_t vertex = 0; vertex < fine->vertex_count; vertex++) {
        coarse->weights[merged[vertex]] += fine->weights[vertex];
        latest_net[vertex] = NONE;
    }
    for (int32_t at = 0; at < fine->net_count; at++) {
        const Net *old = &fine->nets[at];
        Net net = {coarse->pin_count, 0, old->weight};
        for (int32_t i = 0; i < old->pin_count; i++) {
            const int32_t vertex = merged[fine->pins[old->first_pin + i]];
            if (latest_net[vertex] != at)
                coarse->pins[net.first_pin + net.pin_count++] = vertex;
            latest_net[vertex] = at;
        }
        if (net.pin_count > 1) {
            coarse->nets[coarse->net_count++] = net;
            coarse->pin_count += net.pin_count;
        }
    }
    hypergraph_index(coarse);
}

static bool cut_level(Bisection *state, const Hypergraph *graph) {
    const int32_t count = graph->vertex_count;
    int32_t *merged;
    if (!ADD_ARRAY(&state->arrays, merged, count))
        return false;
    const int32_t fewer = count > FEW_VERTICES ? pair_up(state, graph, merged) : count;
    if (fewer >= count - count / 16) {
        cut_at_random(state, graph);
        return true;
    }
    Hypergraph coarse;
    if (!hypergraph_begin(&coarse, fewer, graph->net_count, graph->pin_count, &state->arrays))
        return false;
    coarse.vertex_count = fewer;
    merge(state, graph, merged, &coarse);
    if (!cut_level(state, &coarse))
        return false;
    for (int32_t vertex = 0; vertex < count; vertex++)
        graph->sides[vertex] = coarse.sides[merged[vertex]];
    cut_improve(state->cutter, graph, state->least);
    return true;
}

bool bisect(const Hypergraph *graph, int32_t least, Cutter *cutter, Random *random) {
    Bisection state = {graph->vertex_count, least > 1 ? least : 1, cutter, random};
    ADD_ARRAY(&state.arrays, state.list, graph->vertex_count);
    ADD_ARRAY(&state.arrays, state.rated, graph->vertex_count);
    ADD_ARRAY(&state.arrays, state.ratings, graph->vertex_count);
    ADD_ARRAY(&state.arrays, state.spare_sides, graph->vertex_count);
    const bool is_done = !state.arrays.has_failed && cut_level(&state, graph);
    arrays_free(&state.arrays);
    return is_done;
}
