#include "core/map/entries.h"

#include <math.h>

#include "core/call.h"
#include "core/map/formula.h"
#include "tensor/access.h"
#include "tensor/element.h"
#include "tensor/unshare.h"

static XStatus run_on_entries(Call *call, XTensor *dense, const XTensor *sparse) {
    if (sparse->storage->entries == 0)
        return XM_OK;
    call_operand(call, dense, XM_READ_WRITE);
    call_operand(call, sparse, XM_READ);
    return call_run(call);
}

/* A whole number modulo 2^64. */
static uint64_t wrapped(double whole) {
    uint64_t magnitude = (uint64_t)fmod(fabs(whole), 0x1p64);
    return whole < 0 ? -magnitude : magnitude;
}

XStatus sparse_add_into(XTensor *dense, const XTensor *sparse, double factor) {
    Call call;
    call_begin(&call, KERNEL_ADD_ENTRIES);
    call.kernel.parameter[ENTRIES_FACTOR] = factor;
    if (scalar_wide(dtype_scalar(dense->dtype)) == XM_U64) {
        if (!isfinite(factor) || factor != trunc(factor))
            return fail(XM_ERR_ARGUMENT, "%s takes a whole factor, not %g", tensor_text(sparse).text, factor);
        call.kernel.seed = wrapped(factor);
    }
    return run_on_entries(&call, dense, sparse);
}

XStatus sparse_step_into(XTensor *weight, const XTensor *sparse, double factor, uint64_t seed) {
    Call call;
    call_begin(&call, KERNEL_ADD_ENTRIES);
    call.kernel.parameter[ENTRIES_FACTOR] = factor;
    call.kernel.parameter[ENTRIES_ROUND_STOCHASTICALLY] = true;
    call.kernel.seed = seed;
    return run_on_entries(&call, weight, sparse);
}

XStatus sparse_begin_writes(SparseWrites *writes, XTensor *dense, const XTensor *sparse,
                            const XTensor *other) {
    *writes = (SparseWrites){dense, {{dense, XM_READ}, {sparse, XM_READ}, {other, XM_READ}}};
    TRY(storage_begin_writes(storage_root(dense->storage)));
    XStatus status = uses_acquire(writes->uses, COUNT_OF(writes->uses), stream_current(tensor_device(dense)));
    if (status != XM_OK)
        storage_end_writes(storage_root(dense->storage));
    return status;
}

void sparse_end_writes(SparseWrites *writes) {
    uses_release(writes->uses, COUNT_OF(writes->uses), stream_current(tensor_device(writes->dense)));
    storage_end_writes(storage_root(writes->dense->storage));
}

static XStatus clear_strided(XTensor *dense) {
    Call call;
    call_begin(&call, KERNEL_MAP);
    call.kernel.formula = FORMULA_CONSTANT;
    call_operand(&call, dense, XM_WRITE);
    call_follow_first(&call);
    TRY(call_flatten_components(&call));
    return call_run(&call);
}

static XStatus clear_and_store(XTensor *dense, const XTensor *sparse) {
    TRY(tensor_is_row_major(dense) ? tensor_clear(dense) : clear_strided(dense));
    Call call;
    call_begin(&call, KERNEL_STORE_ENTRIES);
    return run_on_entries(&call, dense, sparse);
}

XStatus sparse_assign(XTensor *dense, const XTensor *sparse) {
    if (tensor_count(dense) == 0)
        return XM_OK;
    SparseWrites writes;
    TRY(sparse_begin_writes(&writes, dense, sparse, sparse));
    XStatus status = clear_and_store(dense, sparse);
    sparse_end_writes(&writes);
    return status;
}

XTensor *scratch_dense_copy(XMem *pool, const XTensor *tensor) {
    if (!tensor_is_sparse(tensor))
        return scratch_copy(pool, tensor);
    XTensor *dense = tensor_scratch(pool, tensor->dtype, tensor->rank, tensor_dims(tensor));
    return dense ? tensor_if_ok(dense, sparse_assign(dense, tensor)) : NULL;
}
