#include "core/path/optimal.h"

#include <math.h>

#include "core/path/window.h"

/* Subsets of the leaves are masks. */
typedef struct {
    double size;
    double cost;   /* of its cheapest arrangement, with the traffic of writing its result and reading that */
    uint32_t part; /* one factor of that */
} Subset;

typedef struct {
    Window *window;
    int32_t leaves[OPTIMAL_MOST_LEAVES];
    uint32_t all;
    Subset *subsets;
    uint64_t *labels; /* of each subset's leaves together */
    int32_t steps_used;
} Table;

static uint64_t *labels_of(const Table *table, uint32_t subset) {
    return table->labels + (size_t)subset * (size_t)table->window->words;
}

/* One word of the labels of a subset's result. */
static uint64_t open_labels(const Table *table, uint32_t subset, int32_t word) {
    return labels_of(table, subset)[word] &
           (labels_of(table, table->all ^ subset)[word] | set_of(table->window, 0)[word]);
}

static void gather_labels(Table *table) {
    for (uint32_t subset = 1; subset <= table->all; subset++) {
        const uint64_t *first = set_of(table->window, table->leaves[__builtin_ctz(subset)]);
        for (int32_t word = 0; word < table->window->words; word++)
            labels_of(table, subset)[word] = first[word] | labels_of(table, subset & (subset - 1))[word];
    }
}

static void solve(Table *table, uint32_t subset, double traffic_weight) {
    const Window *window = table->window;
    Subset best = {.size = 1};
    for (int32_t word = 0; word < window->words; word++)
        best.size *= word_size(window, word, open_labels(table, subset, word));
    best.size = saturate(best.size);

    /* Each split is met once, as the part without the first leaf. */
    const uint32_t others = subset & (subset - 1);
    best.cost = others ? INFINITY : 0;
    for (uint32_t part = others; part != 0; part = (part - 1) & others) {
        double below = table->subsets[part].cost + table->subsets[subset ^ part].cost;
        if (below + best.size >= best.cost)
            continue;
        double multiply_adds = best.size;
        for (int32_t word = 0; word < window->words; word++)
            multiply_adds *=
                word_size(window, word, open_labels(table, part, word) & ~open_labels(table, subset, word));
        if (below + saturate(multiply_adds) < best.cost) {
            best.cost = below + saturate(multiply_adds);
            best.part = part;
        }
    }
    best.cost += 2 * traffic_weight * best.size;
    table->subsets[subset] = best;
}

static int32_t build(Table *table, uint32_t subset) {
    if ((subset & (subset - 1)) == 0)
        return table->leaves[__builtin_ctz(subset)];
    const int32_t at = table->window->steps[table->steps_used++];
    table->window->vertices[at].factors[0] = build(table, subset ^ table->subsets[subset].part);
    table->window->vertices[at].factors[1] = build(table, table->subsets[subset].part);
    return at;
}

double optimal_work(int32_t leaves) {
    double splits = 0.5;
    for (int32_t i = 0; i < leaves; i++)
        splits *= 3;
    return 3 * splits + 40.0 * (1 << leaves);
}

/* Only the vertices' factors are valid afterwards, which is enough to put the steps back. */
static bool arrange_window(Window *window, double traffic_weight) {
    if (window->step_count < 2)
        return true;
    Table table = {.window = window, .all = (2U << window->step_count) - 1};
    for (int32_t at = 0, found = 0; at < window->vertex_count; at++)
        if (window->vertices[at].factors[0] == LEAF)
            table.leaves[found++] = at;
    Arrays arrays = {0};
    ADD_ARRAY(&arrays, table.subsets, table.all + 1);
    ADD_ARRAY(&arrays, table.labels, (table.all + 1) * (size_t)window->words);
    if (!arrays.has_failed) {
        gather_labels(&table);
        for (uint32_t subset = 1; subset <= table.all; subset++)
            solve(&table, subset, traffic_weight);
        build(&table, table.all);
    }
    arrays_free(&arrays);
    return !arrays.has_failed;
}

bool arrange_optimally(Tree *tree, int32_t given, int32_t leaves, double traffic_weight) {
    const Extent extent = {tree->graph->operand_count + given, leaves - 1, WINDOW_MOST_WORDS};
    Arrays arrays = {0};
    Window window;
    bool has_memory = window_begin(&window, tree, &arrays);
    if (has_memory)
        window_rewind(&window);
    while (has_memory && window_next(&window, extent))
        has_memory = arrange_window(&window, traffic_weight);
    arrays_free(&arrays);
    if (!has_memory)
        return false;
    tree_sort(tree, given);
    return tree_refresh(tree);
}
