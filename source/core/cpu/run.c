#include "core/cpu/run.h"

#include "core/cpu/convert.h"

static char *run_address(Run run) {
    return run.operand->data + run.offset * (int64_t)xm_dtype_size(run.operand->dtype);
}

void run_widen(Run run, void *array) {
    XDType scalar = run.operand->dtype;
    widen_array(run_dtype(scalar), array, scalar, run_address(run), last_stride(run.operand, 1), run.count);
}

void run_narrow(Run run, const void *array) {
    XDType scalar = run.operand->dtype;
    narrow_array(scalar, run_address(run), last_stride(run.operand, 1), run_dtype(scalar), array, run.count);
}

static bool is_array(Run run) {
    return run.operand->dtype == run_dtype(run.operand->dtype) && last_stride(run.operand, 1) == 1;
}

void *run_open(Run run, RunBuffer *buffer) {
    if (is_array(run))
        return run_address(run);
    if (run.operand->access & XM_READ)
        run_widen(run, buffer);
    return buffer;
}

void run_close(Run run, const RunBuffer *buffer) {
    if (!is_array(run) && run.operand->access & XM_WRITE)
        run_narrow(run, buffer);
}
