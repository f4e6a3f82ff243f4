#include "core/cuda/kernels.h"

XStatus cuda_launch(Queue queue, const KernelCall *call) {
#define KERNEL_ENTRY(ID, name) [KERNEL_##ID] = cuda_##name,
    static Launcher *const kernels[] = {KERNELS(KERNEL_ENTRY)};
#undef KERNEL_ENTRY
    CudaCaller caller;
    TRY(cuda_enter(queue.device, &caller));
    XStatus status = kernels[call->id](queue, call);
    cuda_leave(caller);
    return status;
}
