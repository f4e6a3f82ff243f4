/* A network as the search sees it: a hypergraph of the labels that matter, and the terms that a path must
 * meet.
 */
#ifndef XMEM_CORE_PATH_GRAPH_H
#define XMEM_CORE_PATH_GRAPH_H

#include "core/path/arrays.h"
#include "core/path/path.h"

typedef struct {
    int32_t operand_count, label_count;
    int32_t *starts,
        *labels;      /* of each operand, rising: none twice, none of length 0 or 1, none of its own alone */
    double *own_sums; /* how many elements an operand sums into each of its own, before any step */
    double *lengths;
    int32_t *degrees; /* the operands that have a label, and one more if the output does */
    double output_size;
    bool is_empty; /* a label has length 0 */

    double budget, most_elements, most_slices;
    int most_uneven;
} Graph;

/* False without memory. */
bool graph_begin(Graph *graph, const PathNetwork *network, const PathOptions *options, Arrays *arrays);

#endif
