/* The simulated device's kernels are the host's, run when their turn comes on the memory behind its
 * addresses. */
#include "core/kernel.h"
#include "test/sim/machine.h"

static void translate(Operand *operand) {
    const Layout *layout = &operand->layout;
    int64_t elements =
        operand->entries < 0 ? strides_span(layout->rank, layout->dim, layout->stride) : operand->entries;
    if (elements == 0)
        return;
    operand->data = sim_translate(operand->data, (size_t)elements * xm_dtype_size(operand->dtype));
    operand->keys = sim_translate(operand->keys, (size_t)elements * sizeof *operand->keys);
}

/* As on a GPU, the call has returned by now, and what the kernel thinks of its data shows in its results
 * and its record of mistakes alone. */
static void run(void *argument) {
    KernelCall *call = argument;
    for (size_t i = 0; i < call->operand_count; i++)
        translate(&call->operand[i]);
    if (call->mistakes && memory_classify(call->mistakes, sizeof *call->mistakes) != HOST_PINNED)
        call->mistakes = sim_translate(call->mistakes, sizeof *call->mistakes);
    (void)cpu_launch((Queue){0}, call);
}

static XStatus launch(Queue queue, const KernelCall *call) {
    return sim_launch(queue, run, call, sizeof *call);
}

void sim_kernels_install(void) {
    launcher_register(&sim_backend, launch);
}
