/* A path as a binary tree, with the labels, the cost and the memory of every node. */
#ifndef XMEM_CORE_PATH_TREE_H
#define XMEM_CORE_PATH_TREE_H

#include "core/path/graph.h"
#include "core/path/numbers.h"

/* A label may be split again and again. */
typedef struct {
    int32_t label;
    double parts;
} Split;

typedef struct {
    int32_t count;
    Split splits[PATH_MOST_SLICED];
} Slicing;

/* As in Path. */
typedef struct {
    double slices, multiply_adds, traffic, largest, peak;
    double crowding; /* the peak over the budget, or the largest over its bound, whichever is more */
} Figures;

/* All that decides a path, and what it then costs. */
typedef struct {
    XEinsumStep *steps; /* each after those that make its factors */
    Slicing slicing;
    Figures figures;
} Order;

typedef struct {
    int32_t label;
    int32_t operands; /* below the node that have it */
} Leg;

/* An operand, or a step and its result. Sizes and costs are those of one slice. */
typedef struct {
    size_t first_leg;
    int32_t rank, summed; /* its legs: the result's in rising order, and then those that the step sums */
    double size, multiply_adds, traffic;
    double peak;         /* of working it out, without what is kept */
    bool is_sliced;      /* it depends on a sliced label */
    bool is_shared;      /* it is worked out once for all slices */
    bool is_right_first; /* which gives the lower peak */
} Node;

typedef struct {
    const Graph *graph;
    Order order;
    int32_t root;
    Node *nodes; /* the operands, and then the steps */
    Leg *legs;
    size_t leg_count, leg_capacity;
    size_t most_legs; /* 0 for no bound */
    double *lengths;  /* in a slice */
    int32_t *stack, *numbers;
    XEinsumStep *spare_steps;
} Tree;

/* False without memory. Either way it needs tree_end, as does a tree of all zeros. */
bool tree_begin(Tree *tree, const Graph *graph, Arrays *arrays);
void tree_end(Tree *tree);

void order_copy(Order *to, const Order *from, const Graph *graph);

/* Finds the nodes' legs, after the steps have changed. False without memory, or once leg_count has passed
 * most_legs. */
bool tree_label(Tree *tree);

/* Finds the rest of the nodes and the figures, after the legs or the slicing have changed. The peak is that
 * of the order which tree_schedule gives. */
void tree_measure(Tree *tree);

/* Both of those. */
bool tree_refresh(Tree *tree);

/* The peak of a measured tree with nothing sliced, if its steps are run as they stand. */
double tree_peak_as_listed(const Tree *tree);

/* Renumbers the steps so that each follows those of its factors again. The first `settled` stay. */
void tree_sort(Tree *tree, int32_t settled);

/* Renumbers the steps of a measured tree in the order in which to run them, and gives how many are shared. */
int32_t tree_schedule(Tree *tree);

static inline bool fits(const Figures *figures) {
    return figures->crowding <= 1;
}

static inline double weighted_cost(const Figures *figures, double traffic_weight) {
    return figures->multiply_adds + traffic_weight * figures->traffic;
}

/* What fits is better than what does not, and of those the nearer is better. */
static inline bool is_better(const Figures *a, const Figures *b, double traffic_weight) {
    if (!fits(a) || !fits(b))
        return a->crowding < b->crowding;
    return weighted_cost(a, traffic_weight) < weighted_cost(b, traffic_weight);
}

/* About the nanoseconds of one pass over the nodes and their legs. All work is counted in that unit. */
static inline double pass_work(const Tree *tree) {
    return 20.0 * tree->root + 1.5 * (double)tree->leg_count;
}

static inline bool is_operand(const Tree *tree, int32_t node) {
    return node < tree->graph->operand_count;
}

static inline XEinsumStep *step_of(const Tree *tree, int32_t node) {
    return &tree->order.steps[node - tree->graph->operand_count];
}

static inline const Leg *legs_of(const Tree *tree, int32_t node) {
    return tree->legs + tree->nodes[node].first_leg;
}

#endif
