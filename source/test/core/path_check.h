/* Networks for the tests of paths, and a plain account of what a path does to one. */
#ifndef XMEM_TEST_CORE_PATH_CHECK_H
#define XMEM_TEST_CORE_PATH_CHECK_H

#include <stdbool.h>

#include "core/path/path.h"

/* A network with room to grow. Its memory goes when the test ends. */
typedef struct {
    PathNetwork network;
    size_t *starts;
    int32_t *labels, *output;
    int64_t *lengths;
} Sketch;

/* No operands yet; each label has this length. */
Sketch sketch_begin(size_t most_operands, size_t most_axes, size_t label_count, int64_t length);
void sketch_operand(Sketch *sketch, const int32_t *labels, size_t rank);

Sketch sketch_lattice(int32_t rows, int32_t columns, int64_t length);

/* With hyperedges, traces, outputs, scalars, separate parts and lengths from 1 to 5, as chance has it. */
Sketch sketch_anything(size_t operands);

/* Runs the path in thought, and checks its steps and figures and that it meets the options. */
void check_path(const PathNetwork *network, const PathOptions *options, const Path *path);

/* The least multiply_adds + traffic_weight * traffic of all paths, by trying
 * each. For at most 8 operands and 64 labels. */
double cheapest_by_brute_force(const PathNetwork *network, double traffic_weight);

#endif
