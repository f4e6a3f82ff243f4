#include "core/path/cut.h"

#include <string.h>

enum { MOST_PASSES = 4, MOST_FUTILE_MOVES = 64, NONE = -1 };

bool hypergraph_begin(Hypergraph *graph, int32_t vertices, int32_t nets, int32_t pins, Arrays *arrays) {
    *graph = (Hypergraph){0};
    ADD_ARRAY(arrays, graph->nets, nets);
    ADD_ARRAY(arrays, graph->pins, pins);
    ADD_ARRAY(arrays, graph->starts, vertices + 1);
    ADD_ARRAY(arrays, graph->nets_of_each, pins);
    ADD_ARRAY(arrays, graph->weights, vertices);
    ADD_ARRAY(arrays, graph->sides, vertices);
    return !arrays->has_failed;
}

void hypergraph_index(Hypergraph *graph) {
    memset(graph->starts, 0, (size_t)(graph->vertex_count + 1) * sizeof *graph->starts);
    for (int32_t pin = 0; pin < graph->pin_count; pin++)
        graph->starts[graph->pins[pin]]++;
    for (int32_t vertex = 0; vertex < graph->vertex_count; vertex++)
        graph->starts[vertex + 1] += graph->starts[vertex];
    for (int32_t net = 0; net < graph->net_count; net++)
        for (int32_t i = 0; i < graph->nets[net].pin_count; i++)
            graph->nets_of_each[--graph->starts[graph->pins[graph->nets[net].first_pin + i]]] = net;
}

bool cutter_begin(Cutter *cutter, int32_t vertices, int32_t nets, int32_t pins, Arrays *arrays) {
    *cutter = (Cutter){.heap_capacity = vertices + 3 * pins};
    ADD_ARRAY(arrays, cutter->counts, nets);
    ADD_ARRAY(arrays, cutter->gains, vertices);
    ADD_ARRAY(arrays, cutter->has_moved, vertices);
    ADD_ARRAY(arrays, cutter->moved, vertices);
    ADD_ARRAY(arrays, cutter->heap.offers, cutter->heap_capacity);
    return !arrays->has_failed;
}

static void offer_move(Cutter *cutter, int32_t vertex) {
    const int32_t gain = cutter->gains[vertex];
    cutter->lateness += cutter->tick;
    if (cutter->heap.count < cutter->heap_capacity)
        offer_push(&cutter->heap, (Offer){cutter->lateness - gain, vertex, gain});
}

/* Skips the offers that later ones have replaced. */
static int32_t best_move(Cutter *cutter) {
    while (cutter->heap.count > 0) {
        const Offer offer = offer_pop(&cutter->heap);
        if (!cutter->has_moved[offer.first] && offer.second == cutter->gains[offer.first])
            return offer.first;
    }
    return NONE;
}

/* Gives the weight of the cut. */
static int64_t count_pins(Cutter *cutter, const Hypergraph *graph) {
    int64_t cut = 0;
    for (int32_t at = 0; at < graph->net_count; at++) {
        const Net *net = &graph->nets[at];
        int32_t *counts = cutter->counts[at];
        counts[0] = 0;
        counts[1] = net->is_tied;
        for (int32_t i = 0; i < net->pin_count; i++)
            counts[graph->sides[graph->pins[net->first_pin + i]]]++;
        cut += counts[0] > 0 && counts[1] > 0 ? net->weight : 0;
    }
    return cut;
}

/* Offers the vertices along the cut. Depth first, the latest of equal offers wins, so that a flat stretch of
 * the cut moves as one. */
static void find_gains(Cutter *cutter, const Hypergraph *graph, bool is_depth_first) {
    cutter->heap.count = cutter->side_weights[0] = cutter->side_weights[1] = 0;
    cutter->lateness = 0;
    cutter->tick = is_depth_first ? -0x1p-32 : 0x1p-32;
    for (int32_t vertex = 0; vertex < graph->vertex_count; vertex++) {
        const int side = graph->sides[vertex];
        int32_t gain = 0;
        bool is_on_cut = false;
        for (int32_t at = graph->starts[vertex]; at < graph->starts[vertex + 1]; at++) {
            const int32_t *counts = cutter->counts[graph->nets_of_each[at]];
            gain +=
                graph->nets[graph->nets_of_each[at]].weight * ((counts[side] == 1) - (counts[!side] == 0));
            is_on_cut |= counts[!side] > 0;
        }
        cutter->gains[vertex] = gain;
        cutter->has_moved[vertex] = false;
        cutter->side_weights[side] += graph->weights[vertex];
        if (is_on_cut)
            offer_move(cutter, vertex);
    }
    cutter->work += (uint64_t)graph->pin_count + (uint64_t)graph->vertex_count;
}

static void move(Cutter *cutter, const Hypergraph *graph, int32_t vertex) {
    const int from = graph->sides[vertex];
    cutter->has_moved[vertex] = true;
    graph->sides[vertex] = !from;
    cutter->side_weights[from] -= graph->weights[vertex];
    cutter->side_weights[!from] += graph->weights[vertex];
    for (int32_t at = graph->starts[vertex]; at < graph->starts[vertex + 1]; at++) {
        const Net *net = &graph->nets[graph->nets_of_each[at]];
        const int32_t left = --cutter->counts[graph->nets_of_each[at]][from];
        const int32_t joined = cutter->counts[graph->nets_of_each[at]][!from]++;
        const int32_t for_those_left = (joined == 0) + (left == 1);
        const int32_t for_those_joined = -(joined == 1) - (left == 0);
        if (for_those_left == 0 && for_those_joined == 0)
            continue;
        for (int32_t i = 0; i < net->pin_count; i++) {
            const int32_t other = graph->pins[net->first_pin + i];
            const int32_t change = graph->sides[other] == from ? for_those_left : for_those_joined;
            if (change != 0 && !cutter->has_moved[other]) {
                cutter->gains[other] += change * net->weight;
                offer_move(cutter, other);
            }
        }
        cutter->work += (uint64_t)net->pin_count;
    }
}

/* Moves each vertex at most once, and goes back to where the cut was lightest. Gives what that gained. */
static int64_t run_pass(Cutter *cutter, const Hypergraph *graph, int32_t least) {
    int64_t gained = 0;
    int64_t most_gained = 0;
    int32_t moves = 0;
    int32_t best_moves = 0;
    find_gains(cutter, graph, true);
    for (int32_t vertex; moves < best_moves + MOST_FUTILE_MOVES && (vertex = best_move(cutter)) != NONE;) {
        if (cutter->side_weights[graph->sides[vertex]] - graph->weights[vertex] < least)
            continue;
        gained += cutter->gains[vertex];
        move(cutter, graph, vertex);
        cutter->moved[moves++] = vertex;
        if (gained >= most_gained) {
            most_gained = gained;
            best_moves = moves;
        }
    }
    while (moves > best_moves)
        graph->sides[cutter->moved[--moves]] ^= 1;
    return most_gained;
}

int64_t cut_improve(Cutter *cutter, const Hypergraph *graph, int32_t least) {
    for (int pass = 1;; pass++) {
        const int64_t cut = count_pins(cutter, graph);
        const int64_t gained = run_pass(cutter, graph, least);
        if (gained == 0 || pass == MOST_PASSES)
            return cut - gained;
    }
}

const int32_t *cut_peel(Cutter *cutter, const Hypergraph *graph, bool is_depth_first) {
    memset(graph->sides, 0, (size_t)graph->vertex_count);
    count_pins(cutter, graph);
    find_gains(cutter, graph, is_depth_first);
    int32_t first_left = 0;
    for (int32_t i = 0; i < graph->vertex_count; i++) {
        while (cutter->has_moved[first_left])
            first_left++;
        const int32_t best = best_move(cutter);
        cutter->moved[i] = best != NONE ? best : first_left;
        move(cutter, graph, cutter->moved[i]);
    }
    return cutter->moved;
}
