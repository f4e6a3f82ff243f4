#include "core/path/path.h"

#include "base/error.h"
#include "core/path/search.h"

static XStatus take_steps(Tree *tree, const XEinsumStep *steps, size_t count) {
    const int32_t operands = tree->graph->operand_count;
    if (count >= (size_t)operands)
        return fail(XM_ERR_ARGUMENT, "the path has %zu steps, but %d tensors need only %d", count, operands,
                    operands - 1);
    int32_t *takers = tree->numbers; /* one more than the step that took each tensor */
    for (int32_t i = 0; i < (int32_t)count; i++) {
        const int32_t factors[] = {steps[i].left, steps[i].right};
        if (factors[0] == factors[1])
            return fail(XM_ERR_ARGUMENT, "step %d of the path contracts tensor %d with itself", i,
                        factors[0]);
        for (int side = 0; side < 2; side++) {
            if (factors[side] < 0 || factors[side] >= operands + i)
                return fail(XM_ERR_ARGUMENT,
                            "step %d of the path takes tensor %d, but only 0 to %d exist by then", i,
                            factors[side], operands + i - 1);
            if (takers[factors[side]])
                return fail(XM_ERR_ARGUMENT, "step %d of the path takes tensor %d, which step %d has taken",
                            i, factors[side], takers[factors[side]] - 1);
            takers[factors[side]] = i + 1;
        }
        tree->order.steps[i] = steps[i];
    }
    return XM_OK;
}

/* Uneven halves of halves may be more than the label has indices. */
static void list_sliced(const Graph *graph, const Slicing *slicing, Path *path) {
    for (const Split *split = slicing->splits; split < slicing->splits + slicing->count; split++) {
        size_t at = 0;
        while (at < path->sliced_count && path->sliced[at] != split->label)
            at++;
        if (at == path->sliced_count) {
            path->sliced[path->sliced_count++] = split->label;
            path->parts[at] = 1;
        }
        path->parts[at] =
            (int64_t)lesser((double)path->parts[at] * split->parts, graph->lengths[split->label]);
    }
    for (size_t at = 0; at < path->sliced_count; at++)
        path->slices *= (double)path->parts[at];
}

static XStatus write_out(const Tree *tree, int32_t shared_count, Path *path) {
    const Order *order = &tree->order;
    const size_t step_count = (size_t)tree->graph->operand_count - 1;
    XEinsumStep *steps = malloc((step_count + 1) * sizeof *steps);
    if (!steps)
        return fail_records();
    memcpy(steps, order->steps, step_count * sizeof *steps);
    *path = (Path){step_count, steps, (size_t)shared_count, .slices = 1};
    list_sliced(tree->graph, &order->slicing, path);
    if (!tree->graph->is_empty) {
        path->multiply_adds = order->figures.multiply_adds;
        path->traffic = order->figures.traffic;
        path->largest = order->figures.largest;
        path->peak = order->figures.peak;
    }
    return XM_OK;
}

static XStatus fail_to_fit(const Graph *graph, const Figures *figures) {
    const bool is_peak = figures->peak > graph->budget;
    return fail(XM_ERR_NO_MEMORY,
                "the network cannot fit: in %.4g slices %s %.4g elements, and there is room for %.4g",
                figures->slices, is_peak ? "its peak is still" : "a result still has",
                is_peak ? figures->peak : figures->largest, is_peak ? graph->budget : graph->most_elements);
}

static XStatus find(Tree *tree, const PathOptions *options, Path *path) {
    const Graph *graph = tree->graph;
    TRY(take_steps(tree, options->steps, options->step_count));
    if (graph->output_size > graph->budget)
        return fail(XM_ERR_NO_MEMORY,
                    "the network cannot fit: its result has %.4g elements, and there is room for %.4g",
                    graph->output_size, graph->budget);
    const bool is_whole = options->step_count == (size_t)graph->operand_count - 1;
    if (is_whole) {
        if (!tree_refresh(tree))
            return fail_records();
        const double peak = tree_peak_as_listed(tree);
        if (peak <= graph->budget && tree->order.figures.largest <= graph->most_elements) {
            tree->order.figures.peak = peak;
            return write_out(tree, graph->operand_count - 1, path);
        }
    }
    if (!(is_whole ? search_slicing(tree, options) : search_steps(tree, options)))
        return fail_records();
    if (!fits(&tree->order.figures))
        return fail_to_fit(graph, &tree->order.figures);
    return write_out(tree, tree_schedule(tree), path);
}

XStatus path_find(const PathNetwork *network, const PathOptions *options, Path *path) {
    *path = (Path){0};
    Arrays arrays = {0};
    Graph graph;
    Tree tree = {0};
    bool has_begun = graph_begin(&graph, network, options, &arrays) && tree_begin(&tree, &graph, &arrays);
    XStatus status = has_begun ? find(&tree, options, path) : fail_records();
    tree_end(&tree);
    arrays_free(&arrays);
    return status;
}

void path_free(Path *path) {
    free(path->steps);
    *path = (Path){0};
}
