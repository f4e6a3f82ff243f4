#include "core/path/search.h"

#include "core/path/greedy.h"
#include "core/path/slice.h"

bool search_slicing(Tree *tree, const PathOptions *options) {
    Random random = {options->seed};
    Arrays arrays = {0};
    Slicer slicer;
    if (slicer_begin(&slicer, tree, &random, &arrays)) {
        slicer.traffic_weight = options->traffic_weight == 0 ? 16 : greater(options->traffic_weight, 0);
        slice_to_fit(&slicer, 0);
        for (int trial = 0; trial < 200 && tree->order.slicing.count > 0; trial++)
            slice_differently(&slicer);
    }
    arrays_free(&arrays);
    return !arrays.has_failed;
}

bool search_steps(Tree *tree, const PathOptions *options) {
    Random random = {options->seed};
    GreedyReport report;
    if (!greedy_steps(tree->graph, (Greed){1, 0}, &random, tree->order.steps, &report) || !tree_label(tree))
        return false;
    tree_measure(tree);
    return search_slicing(tree, options);
}
