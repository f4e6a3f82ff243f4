/* How an operation puts a kernel call together and runs it:
 *
 *     Call call;
 *     call_begin(&call, KERNEL_REDUCE);
 *     call_operand(&call, result, XM_WRITE);
 *     ...
 *     return tensor_if_ok(result, call_run(&call));
 */
#ifndef XMEM_CORE_CALL_H
#define XMEM_CORE_CALL_H

#include "core/kernel.h"
#include "tensor/acquire.h"

typedef struct {
    KernelCall kernel;
    Use use[MAX_OPERANDS];
} Call;

void call_begin(Call *call, KernelId id);

/* Adds the next operand, and returns its layout, which may be rearranged until the call is run. */
Layout *call_operand(Call *call, const XTensor *tensor, XAccess access);

/* Adds a row-major operand of `count` elements as one vector of their components. */
void call_vector(Call *call, const XTensor *tensor, XAccess access, int64_t count);

/* Orders the axes of all operands, which have one rank, so that they run along the first one's memory. */
void call_follow_first(Call *call);

/* Makes the operands' first `rank` axes, which have equal dimensions, as few as their strides allow. The
 * row-major order of the elements stays, and so do the later axes. */
void call_merge_axes(Call *call, int rank);

/* For operands of equal dimensions: makes each an array of real numbers, with at least one axis and otherwise
 * as few as possible. The components of a vector and the parts of a complex number become the last axis. */
XStatus call_flatten(Call *call);

/* The same, but a complex number stays whole. */
XStatus call_flatten_components(Call *call);

/* Acquires the operands and launches the kernel, on their device's current stream. */
XStatus call_run(Call *call);

/* The launch alone, for a caller that holds the operands and has set their addresses. */
XStatus kernel_launch(XStream *stream, const KernelCall *kernel);

/* As call_run, for a kernel that checks its data. Breaking the rule fails the call on the host, and on a GPU
 * the user's next wait. */
XStatus call_run_checking(Call *call, const Rule *rule);

#endif
