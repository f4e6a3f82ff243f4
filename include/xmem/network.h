/* Einsums of any number of operands, or tensor networks, under the rules of ops.h.
 *
 * The operands are dense, of one of xm_matmul's dtypes, and at most 2^20. A label may be on any number of
 * axes, and is summed over unless the result has it. Diagonals and axes of length 1 are as in einsum.h, and
 * nothing is conjugated. 16-bit floats are worked on as f32 copies, and rounded once.
 *
 * The tensors are contracted two at a time, in an order that is called a path. Where that would not fit in
 * memory, labels are sliced: their ranges are cut into parts, and the network is contracted once for each
 * choice of parts. What no sliced label affects is worked out only once, and slices are added up in f64, in
 * their order. So a result's last bits depend on the path and the slices, and thus on the memory that the
 * plan found. The tensors on the way may have any number of axes: a slice of one has at most 2^32 elements.
 *
 * A run sends a GPU some kilobytes of offsets, and does not wait for it unless it reports progress.
 *
 * Only real operands have gradients. A tape keeps no tensor on the way, and changes neither a run's bits nor
 * its peak. The backward pass works each slice out again and holds all of its tensors, so it cuts slices
 * thinner where the pool asks for that, for up to about 16 times the work. */
#ifndef XMEM_NETWORK_H
#define XMEM_NETWORK_H

#include "file.h"

#ifdef __cplusplus
extern "C" {
#endif

/* As xm_einsum, with a term for each operand: "ij,jk,kl->il". It plans, runs the plan and frees it. */
XTensor *xm_einsum_many(const char *spec, XTensor *const *operands, size_t count);

/* The same with any integers as labels. `labels` has one for each axis of each operand in turn, and `output`
 * those of the result's axes. Either may be NULL if it has none. */
XTensor *xm_einsum_labeled(const int32_t *labels, const int32_t *output, int output_rank,
                           XTensor *const *operands, size_t count);

/* ---- plans ---- */

/* Two tensors to contract. The operands are numbered from 0, and each step's result takes the next number. */
typedef struct {
    int32_t left, right;
} XEinsumStep;

/* A label whose range is cut into parts. Up to four labels may have parts that do not divide them, of which
 * the first are then longer by 1. A spec's letter is its ASCII code. */
typedef struct {
    int32_t label;
    int64_t parts;
} XSlicedLabel;

/* Zero means the default. Fields are only ever appended; struct_size tells which ones the caller knows. */
typedef struct {
    size_t struct_size;
    const XEinsumStep *steps; /* a path, or its beginning; the rest is searched for */
    size_t step_count;
    const XSlicedLabel *sliced; /* labels to slice in any case; 0 parts means the label's length */
    size_t sliced_count;
    int64_t least_slices; /* as far as the labels allow: for dividing the work among processes */

    /* The most bytes that a run may take. By default it is nearly all that the limit of the results' pool,
     * and the device, leave free now. */
    size_t memory;
    bool unsliced; /* slices nothing for memory's sake: any network can then be inspected, if not run */

    /* The search counts its work and times nothing, so equal arguments, memory and devices give equal plans.
     */
    double effort;         /* about a core's seconds; by default it follows what the contraction will take */
    double traffic_weight; /* the multiply-adds that reading or writing an element is worth; negative for 0 */
    uint64_t seed;

    /* Keeps the tensors on the way near 1, by powers of two, which change no digit. Then no product of many
     * factors overflows or underflows, if the largest element of each is near 1. A tensor that one pass
     * shrinks by over 2^100, or 2^960 in double precision, becomes NaN. A run waits for a GPU after each
     * slice, and its backward pass, which rescales too, after each step. */
    bool rescale;
} XEinsumOptions;
#define XM_EINSUM_OPTIONS(...) (&(XEinsumOptions){.struct_size = sizeof(XEinsumOptions), __VA_ARGS__})

typedef struct XEinsumPlan XEinsumPlan;

/* Each plans for operands like these, whose values it does not read; `options` may be NULL. A plan holds no
 * tensor and no pool's memory, belongs to no scope, and may be run by many threads at once.
 *
 * Steps that are no path, and more parts than a label has indices, are XM_ERR_ARGUMENT. A network that does
 * not fit in 2^40 slices is XM_ERR_NO_MEMORY. */
XEinsumPlan *xm_einsum_plan(const char *spec, XTensor *const *operands, size_t count,
                            const XEinsumOptions *options);
XEinsumPlan *xm_einsum_plan_labeled(const int32_t *labels, const int32_t *output, int output_rank,
                                    XTensor *const *operands, size_t count, const XEinsumOptions *options);

/* NULL is ignored. */
void xm_einsum_plan_free(XEinsumPlan *plan);

/* Given as options, its steps and sliced labels make the same slices again, wherever they fit. */
typedef struct {
    const XEinsumStep *steps; /* a given path may have been put in an order that takes less memory */
    size_t step_count;
    const XSlicedLabel *sliced; /* a slice's number has their parts as digits, the last one the lowest */
    size_t sliced_count;
    int64_t slices;
    double multiply_adds, shared_multiply_adds; /* of a whole run, and of what all slices share */
    double largest;                             /* the elements of a step's largest result */
    double peak_bytes; /* no run takes more from the results' pool, with its result and all workspace */
} XEinsumInfo;

/* It lasts as long as the plan. Fields are only ever appended. */
const XEinsumInfo *xm_einsum_plan_info(const XEinsumPlan *plan);

/* Contracts operands of the planned dtype and shapes. With other strides, or on another device, they take
 * longer to begin, and the peak may differ. Memory is taken before the work starts. */
XTensor *xm_einsum_run(const XEinsumPlan *plan, XTensor *const *operands, size_t count);

/* The same for the slices from `first` up to `end`. The result has the whole one's shape, and those of ranges
 * that make up all slices add up to that. `progress` may be NULL; it hears what share of the work is done. */
XTensor *xm_einsum_run_slices(const XEinsumPlan *plan, XTensor *const *operands, size_t count, int64_t first,
                              int64_t end, XProgress *progress, void *payload);

/* The same for a value that may lie beyond the dtype's range: it is the result times 2^*exponent. The
 * exponent is 0 for 16-bit floats, for a plan that does not rescale, and if it is NULL. To a tape it is a
 * constant, so the result's logarithm has the gradients of the value's. */
XTensor *xm_einsum_run_scaled(const XEinsumPlan *plan, XTensor *const *operands, size_t count, int64_t first,
                              int64_t end, XProgress *progress, void *payload, int64_t *exponent);

#ifdef __cplusplus
}
#pragma GCC system_header /* as in pool.h */

#undef XM_EINSUM_OPTIONS
#define XM_EINSUM_OPTIONS(...) \
    (&static_cast<const XEinsumOptions &>(XEinsumOptions{.struct_size = sizeof(XEinsumOptions), __VA_ARGS__}))
#endif

#endif
