/* Running a kernel that checks its data against a rule. */
#include "core/call.h"
#include "tensor/access.h"

/* A GPU that reaches no pinned memory is lent a record in its own, and has to be waited for. */
static XStatus run_and_wait(Call *call, const Device *gpu, XTensor *lent) {
    XStream *stream = stream_current(gpu);
    Use use = {lent, XM_WRITE};
    TRY(uses_acquire(&use, 1, stream));
    call->kernel.errors = (ErrorRecord *)use.data;
    XStatus status = call_run(call);
    uses_release(&use, 1, stream);
    TRY(status);

    ErrorRecord record;
    TRY(tensor_read(lent, &record));
    if (record.state == RECORD_FILLED)
        deferred_error_forward(gpu, &record.error);
    return XM_OK;
}

XStatus call_run_checking(Call *call, const Rule *rule) {
    const Device *device = tensor_device(call->use[0].tensor);
    call->kernel.rule = rule;
    if (device_is_host(device))
        return call_run(call);
    TRY(stream_check_ready(stream_current(device)));
    call->kernel.errors = deferred_error_record(device);
    if (call->kernel.errors)
        return call_run(call);

    XMem *pool = pool_default(device);
    XTensor *lent = pool ? tensor_zeros(pool, XM_U8, 1, (int64_t[]){sizeof(ErrorRecord)}) : NULL;
    XStatus status = lent ? run_and_wait(call, device, lent) : noted_cause()->status;
    xm_release(lent);
    return status;
}
