#include "base/workers.h"
#include "core/cpu/kernels.h"
#include "core/cpu/scratch.h"

/* Less work than this is not worth waking a thread for. */
enum { ADDITIONS_IN_A_PART = 1 << 17 };

XStatus cpu_launch(Queue queue, const KernelCall *call) {
#define KERNEL_ENTRY(ID, name) [KERNEL_##ID] = cpu_##name,
    static XStatus (*const kernels[])(const KernelCall *) = {KERNELS(KERNEL_ENTRY)};
#undef KERNEL_ENTRY
    (void)queue;
    return kernels[call->id](call);
}

typedef struct {
    const KernelCall *call;
    KernelPart *body;
} Loop;

static void run_part(void *context, size_t begin, size_t end) {
    const Loop *loop = context;
    loop->body(loop->call, (int64_t)begin, (int64_t)end);
}

size_t cpu_grain(int64_t cost) {
    return divide_up(ADDITIONS_IN_A_PART, max_size((size_t)cost, 1));
}

void cpu_for(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body) {
    if (count <= 1 || (double)count * (double)cost <= ADDITIONS_IN_A_PART)
        body(call, 0, count);
    else
        workers_for((size_t)count, cpu_grain(cost), run_part, &(Loop){call, body});
}

void cpu_for_evenly(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body) {
    size_t parts = divide_up((size_t)count, cpu_grain(cost));
    size_t threads = workers_available();
    if (parts > threads)
        parts = divide_up(parts, threads) * threads;
    workers_for((size_t)count, divide_up((size_t)count, max_size(parts, 1)), run_part, &(Loop){call, body});
}

XStatus cpu_for_with_scratch(const KernelCall *call, int64_t count, int64_t cost, KernelPart *body) {
    return scratch_for(workers_available(), (size_t)count, cpu_grain(cost), run_part, &(Loop){call, body});
}

XStatus cpu_defer_error(const KernelCall *call, DeferredError error) {
    if (!call->errors)
        return deferred_error_fail(&error);
    deferred_error_post(call->errors, &error);
    return XM_OK;
}
