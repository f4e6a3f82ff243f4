#include "core/eval/run.h"

#include "core/call.h"

/* Adds the tensors that the steps of one action name, and has those name their places in the call. */
static void add_operands(Call *call, Program *program, int action, const XTensor *const *tensors) {
    uint32_t named = program_operands(program, action);
    int first = (int)call->kernel.operand_count;
    for (uint32_t rest = named; rest; rest &= rest - 1) {
        Layout *layout =
            call_operand(call, tensors[__builtin_ctz(rest)], action == STORE ? XM_WRITE : XM_READ);
        if (action == LOAD)
            layout_broadcast(layout, call->use[0].tensor->rank, tensor_dims(call->use[0].tensor));
    }
    for (Step *step = program->step; step < program->step + program->count; step++)
        if (step->action == action)
            step->operand = first + __builtin_popcount(named & ((1U << step->operand) - 1));
}

XStatus program_run(Program *program, XTensor *const *results, const XTensor *const *inputs) {
    Call call;
    call_begin(&call, KERNEL_EVAL);
    call.kernel.program = program;
    add_operands(&call, program, STORE, (const XTensor *const *)results);
    add_operands(&call, program, LOAD, inputs);
    if (tensor_count(call.use[0].tensor) == 0)
        return XM_OK;
    call_follow_first(&call);
    TRY(call_flatten_components(&call));
    return call_run(&call);
}
