#include "core/path/graph.h"

#include <math.h>

#include "core/path/numbers.h"

static int compare_labels(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* Lists each operand's labels in order, once each, without those of length 0 or 1. */
static void list_labels(Graph *graph, const PathNetwork *network) {
    int32_t end = 0;
    for (int32_t i = 0; i < graph->operand_count; i++) {
        int32_t *own = graph->labels + end;
        size_t rank = network->starts[i + 1] - network->starts[i];
        for (size_t axis = 0; axis < rank; axis++)
            own[axis] = network->labels[network->starts[i] + axis];
        qsort(own, rank, sizeof *own, compare_labels);
        int32_t previous = -1;
        for (size_t axis = 0; axis < rank; axis++) {
            int32_t label = own[axis];
            graph->is_empty |= network->lengths[label] == 0;
            if (label != previous && network->lengths[label] > 1) {
                graph->labels[end++] = label;
                graph->degrees[label]++;
            }
            previous = label;
        }
        graph->starts[i + 1] = end;
    }
}

static void drop_own_labels(Graph *graph) {
    int32_t end = 0;
    int32_t at = 0;
    for (int32_t i = 0; i < graph->operand_count; i++) {
        double summed = 1;
        for (; at < graph->starts[i + 1]; at++) {
            int32_t label = graph->labels[at];
            if (graph->degrees[label] > 1)
                graph->labels[end++] = label;
            else
                summed *= graph->lengths[label];
        }
        graph->own_sums[i] = saturate(summed);
        graph->starts[i + 1] = end;
    }
}

bool graph_begin(Graph *graph, const PathNetwork *network, const PathOptions *options, Arrays *arrays) {
    *graph = (Graph){
        .operand_count = (int32_t)network->operand_count,
        .label_count = (int32_t)network->label_count,
        .output_size = 1,
        .budget = options->budget > 0 ? options->budget : INFINITY,
        .most_elements = options->most_elements > 0 ? options->most_elements : INFINITY,
        .most_slices = options->most_slices > 0 ? lesser(options->most_slices, 0x1p53) : 0x1p40,
        .most_uneven = options->most_uneven,
    };
    ADD_ARRAY(arrays, graph->starts, network->operand_count + 1);
    ADD_ARRAY(arrays, graph->labels, network->starts[network->operand_count]);
    ADD_ARRAY(arrays, graph->own_sums, network->operand_count);
    ADD_ARRAY(arrays, graph->lengths, network->label_count);
    ADD_ARRAY(arrays, graph->degrees, network->label_count);
    if (arrays->has_failed)
        return false;
    for (size_t label = 0; label < network->label_count; label++)
        graph->lengths[label] = (double)network->lengths[label];
    for (size_t axis = 0; axis < network->output_count; axis++) {
        graph->degrees[network->output[axis]]++;
        graph->output_size = saturate(graph->output_size * graph->lengths[network->output[axis]]);
    }
    list_labels(graph, network);
    drop_own_labels(graph);
    if (graph->is_empty)
        graph->budget = graph->most_elements = INFINITY;
    return true;
}
