/* A cut through a hypergraph, and what moving each vertex across it would gain. */
#ifndef XMEM_CORE_PATH_CUT_H
#define XMEM_CORE_PATH_CUT_H

#include "core/path/arrays.h"
#include "core/path/heap.h"

typedef struct {
    int32_t first_pin, pin_count;
    int32_t weight;
    bool is_tied; /* it has one more pin, which stays on side 1 */
} Net;

typedef struct {
    int32_t vertex_count, net_count, pin_count;
    Net *nets;
    int32_t *pins;                  /* the vertices of each net, once each */
    int32_t *starts, *nets_of_each; /* the nets of each vertex */
    int32_t *weights;               /* of the vertices */
    uint8_t *sides;                 /* 0 or 1 */
} Hypergraph;

/* An empty one with room for so much. False without memory. */
bool hypergraph_begin(Hypergraph *graph, int32_t vertices, int32_t nets, int32_t pins, Arrays *arrays);

/* Lists the vertices' nets, once the nets have their pins. */
void hypergraph_index(Hypergraph *graph);

typedef struct {
    int32_t side_weights[2];
    int32_t (*counts)[2]; /* of each net's pins on each side */
    int32_t *gains;
    bool *has_moved;
    int32_t *moved;
    OfferHeap heap;
    int32_t heap_capacity;
    double lateness, tick; /* which settle ties */
    uint64_t work;         /* the pins looked at so far */
} Cutter;

/* For hypergraphs of up to so much. False without memory. */
bool cutter_begin(Cutter *cutter, int32_t vertices, int32_t nets, int32_t pins, Arrays *arrays);

/* Lightens the cut by Fiduccia and Mattheyses's passes, taking no side below the weight `least`. Gives the
 * weight of the nets that still cross. */
int64_t cut_improve(Cutter *cutter, const Hypergraph *graph, int32_t least);

/* Moves all vertices from side 0 to side 1, each time the one that leaves the lightest cut. Gives their
 * order, which lasts until the cutter's next use. */
const int32_t *cut_peel(Cutter *cutter, const Hypergraph *graph, bool is_depth_first);

#endif
