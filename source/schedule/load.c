/* A segment tree in which additions stay at the nodes that they cover. */
#include "schedule/load.h"

#include <stdlib.h>
#include <string.h>

typedef struct LoadNode {
    int64_t added; /* to all of its moments */
    int64_t peak;  /* of them, without what has been added above it */
} LoadNode;

bool load_begin(Load *load, size_t moments) {
    *load = (Load){moments, calloc(4 * moments, sizeof(LoadNode))};
    return load->nodes != NULL;
}

void load_clear(Load *load) {
    memset(load->nodes, 0, 4 * load->moments * sizeof(LoadNode));
}

void load_end(Load *load) {
    free(load->nodes);
}

static int64_t greater(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static bool are_apart(Stretch a, Stretch b) {
    return a.end <= b.begin || b.end <= a.begin;
}

static bool covers(Stretch outer, Stretch inner) {
    return outer.begin <= inner.begin && inner.end <= outer.end;
}

static void add_below(LoadNode *nodes, size_t node, Stretch own, Stretch stretch, int64_t bytes) {
    if (are_apart(own, stretch))
        return;
    if (covers(stretch, own)) {
        nodes[node].added += bytes;
        nodes[node].peak += bytes;
        return;
    }
    size_t middle = (own.begin + own.end) / 2;
    add_below(nodes, 2 * node, (Stretch){own.begin, middle}, stretch, bytes);
    add_below(nodes, 2 * node + 1, (Stretch){middle, own.end}, stretch, bytes);
    nodes[node].peak = nodes[node].added + greater(nodes[2 * node].peak, nodes[2 * node + 1].peak);
}

static int64_t peak_below(const LoadNode *nodes, size_t node, Stretch own, Stretch stretch) {
    if (are_apart(own, stretch))
        return INT64_MIN;
    if (covers(stretch, own))
        return nodes[node].peak;
    size_t middle = (own.begin + own.end) / 2;
    return nodes[node].added + greater(peak_below(nodes, 2 * node, (Stretch){own.begin, middle}, stretch),
                                       peak_below(nodes, 2 * node + 1, (Stretch){middle, own.end}, stretch));
}

/* The tree is searched once for each pass that the stretch touches, as if it stood for that pass. */
static Stretch pass_at(const Load *load, size_t moment) {
    size_t begin = moment - moment % load->moments;
    return (Stretch){begin, begin + load->moments};
}

void load_add(Load *load, Stretch stretch, int64_t bytes) {
    for (size_t at = stretch.begin; at < stretch.end; at = pass_at(load, at).end)
        add_below(load->nodes, 1, pass_at(load, at), stretch, bytes);
}

int64_t load_peak(const Load *load, Stretch stretch) {
    int64_t peak = INT64_MIN;
    for (size_t at = stretch.begin; at < stretch.end; at = pass_at(load, at).end)
        peak = greater(peak, peak_below(load->nodes, 1, pass_at(load, at), stretch));
    return peak;
}
