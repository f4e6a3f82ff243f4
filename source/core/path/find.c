#include "core/path/path.h"

#include "base/error.h"
#include "core/path/search.h"

static XStatus take_steps(Tree *tree, const PathStep *steps, size_t count) {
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

/* Takes the labels from the tree, and the rest from what the caller has put in `path` already. */
static XStatus write_out(const Tree *tree, Path *path) {
    const Order *order = &tree->order;
    path->step_count = (size_t)tree->graph->operand_count - 1;
    path->sliced_count = (size_t)order->slicing.count;

    /* One block, with the widest type first. */
    size_t tensors = (size_t)tree->root + 1;
    path->starts = malloc((tensors + 1) * sizeof(size_t) + path->step_count * sizeof(PathStep) +
                          (path->sliced_count + tree->leg_count) * sizeof(int32_t));
    if (!path->starts)
        return fail_records();
    path->steps = (PathStep *)(path->starts + tensors + 1);
    path->sliced = (int32_t *)(path->steps + path->step_count);
    path->labels = path->sliced + path->sliced_count;

    memcpy(path->steps, order->steps, path->step_count * sizeof(PathStep));
    memcpy(path->sliced, order->slicing.labels, path->sliced_count * sizeof(int32_t));
    size_t end = path->starts[0] = 0;
    for (int32_t i = 0; i <= tree->root; i++) {
        for (const Leg *leg = legs_of(tree, i); leg < legs_of(tree, i) + tree->nodes[i].rank; leg++)
            if (tree->lengths[leg->label] > 1)
                path->labels[end++] = leg->label;
        path->starts[i + 1] = end;
    }
    return XM_OK;
}

static XStatus finish(const Tree *tree, const Figures *figures, int32_t shared_count, Path *path) {
    *path = (Path){.shared_count = (size_t)shared_count, .slices = figures->slices};
    if (!tree->graph->is_empty) {
        path->multiply_adds = figures->multiply_adds;
        path->traffic = figures->traffic;
        path->largest = figures->largest;
        path->peak = figures->peak;
    }
    return write_out(tree, path);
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
        Figures figures = tree->order.figures;
        figures.peak = tree_peak_as_listed(tree);
        if (figures.peak <= graph->budget && figures.largest <= graph->most_elements)
            return finish(tree, &figures, graph->operand_count - 1, path);
    }
    if (!(is_whole ? search_slicing(tree, options) : search_steps(tree, options)))
        return fail_records();
    const Figures figures = tree->order.figures;
    if (!fits(&figures))
        return fail_to_fit(graph, &figures);
    int32_t shared_count = tree_schedule(tree);
    return tree_label(tree) ? finish(tree, &figures, shared_count, path) : fail_records();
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
    free(path->starts);
    *path = (Path){0};
}
