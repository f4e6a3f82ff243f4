/* The order in which to contract a network of tensors, and the labels to slice so that it fits a budget.
 * This is arithmetic on labels alone. The same arguments give the same path on any machine and with any
 * number of threads. */
#ifndef XMEM_CORE_PATH_PATH_H
#define XMEM_CORE_PATH_PATH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "xmem/network.h"

/* Labels are numbered from 0. One may be on any number of operands, and more than once on the same. Those of
 * the output are distinct, and each is on some operand. The caller has checked all this, and that
 * no count passes 2^28. */
typedef struct {
    size_t operand_count; /* at least 1 */
    const size_t *starts; /* operand i has labels[starts[i]] up to labels[starts[i + 1]] */
    const int32_t *labels;
    size_t label_count;
    const int64_t *lengths; /* of each label */
    size_t output_count;
    const int32_t *output;
} PathNetwork;

/* All zeros ask for the defaults. */
typedef struct {
    /* Steps to take, fewer than the operands; a search finds any that are missing. They are checked. A whole
     * path that fits keeps its order. Otherwise the same contractions may come in another, by other numbers.
     */
    const XEinsumStep *steps;
    size_t step_count;

    double budget;        /* the most that Path.peak may be; 0 for no bound */
    double most_elements; /* the same for Path.largest */
    double most_slices;   /* 0 for 2^40; no more than 2^53 are ever made */
    int most_uneven;      /* of the labels, that may be cut into parts of two lengths */

    /* The search lowers multiply_adds + traffic_weight * traffic; negative for 0. With 0 the weight is a
     * GPU's, but an unsliced path pays multiply-adds for less traffic only while it is far ahead of greedy
     * ones. */
    double traffic_weight;

    /* The work of the search, in about the seconds that it takes one core; it is counted, not timed. With 0
     * it follows what the contraction will take at `speed`, up to a few seconds on two cores. */
    double effort;
    double speed; /* multiply-adds a second; 0 for 1e11 */
    uint64_t seed;
} PathOptions;

enum { PATH_MOST_SLICED = 53 };

/* A sliced label is cut into parts, and a slice is the network with one part of each. The value is the sum of
 * the slices, except along sliced labels of the output, where they lie side by side. Where parts are uneven,
 * the figures take each for as long as the longest. */
typedef struct {
    size_t step_count;  /* operand_count - 1 */
    XEinsumStep *steps; /* in the order in which to run them */

    /* So many of the first steps depend on no sliced label. They run once, and those of their results that a
     * later step takes are kept for all slices. With nothing sliced, it is all of them. A step whose result
     * there is no room to keep is not among them. */
    size_t shared_count;

    size_t sliced_count;
    int32_t sliced[PATH_MOST_SLICED];
    int64_t parts[PATH_MOST_SLICED]; /* of each of those */
    double slices;                   /* their product, which is exact */

    /* Over all slices, with shared steps counted once. A label that only one operand has, and not the output,
     * is summed before any step, which counts as traffic. The figures stop at 2^900 or so. If a label has
     * length 0 there is nothing to work out, and they are 0. */
    double multiply_adds; /* a step has the product of the lengths of its factors' labels */
    double traffic;       /* the elements that steps read and write */

    /* In elements. The peak has the live results, those that are kept, and the operands' own
     * sums. If anything is sliced it also has the whole output, beside a slice's. It has no operand. */
    double largest, peak;
} Path;

/* XM_ERR_ARGUMENT for steps that are no path, and XM_ERR_NO_MEMORY if it cannot fit the budget in
 * most_slices. It notes the cause, and then leaves nothing to free. */
XStatus path_find(const PathNetwork *network, const PathOptions *options, Path *path);

void path_free(Path *path);

/* Into how many parts to cut a range longer than 1 next, so that slices stay as thick as they can. */
int64_t path_fewest_parts(int64_t length, bool may_be_uneven);

#endif
