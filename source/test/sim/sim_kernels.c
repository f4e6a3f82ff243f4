/* The simulated device's kernels are the host's, run when their turn comes on the memory behind its
 * addresses. */
#include <stdlib.h>

#include "core/eval/program.h"
#include "core/index/gather.h"
#include "core/optimize/table.h"
#include "test/harness.h"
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

/* That of a gather may be there in part, or lie in pinned memory. */
static void translate_table(Operand *table, size_t part_bytes) {
    const Layout *layout = &table->layout;
    size_t bytes =
        (size_t)strides_span(layout->rank, layout->dim, layout->stride) * xm_dtype_size(table->dtype);
    if (part_bytes > 0)
        table->data = sim_translate(table->data, part_bytes);
    else if (bytes > 0 && memory_classify(table->data, bytes) != HOST_PINNED)
        translate(table);
}

/* As on a GPU, the call has returned by now, and what the kernel thinks of its data shows in its results
 * and its record of errors alone. */
static void run(void *argument) {
    KernelCall *call = argument;
    for (size_t i = 0; i < call->operand_count; i++) {
        Operand *operand = &call->operand[i];
        if (call->id == KERNEL_GATHER && i == 1)
            translate_table(operand, (size_t)call->parameter[PART_BYTES]);
        else
            translate(operand);
    }
    if (call->errors && memory_classify(call->errors, sizeof *call->errors) != HOST_PINNED)
        call->errors = sim_translate(call->errors, sizeof *call->errors);
    (void)cpu_launch((Queue){0}, call);
}

typedef struct {
    KernelCall call;
    Table table;
} TableCall;

static void run_table(void *argument) {
    TableCall *both = argument;
    for (int i = 0; !both->table.is_strided && i < both->table.count; i++) {
        TableEntry *entry = &both->table.entry[i];
        for (int role = 0; role < both->table.roles; role++) {
            size_t bytes = (size_t)entry->count * xm_dtype_size(role_dtype(entry->dtype, role));
            entry->data[role] = sim_translate(entry->data[role], bytes);
        }
    }
    both->call.table = &both->table;
    run(&both->call);
}

typedef struct {
    KernelCall call;
    int count;
    Step steps[];
} ProgramCall;

static void run_program(void *argument) {
    ProgramCall *both = argument;
    both->call.program = &(Program){both->steps, both->count};
    run(&both->call);
}

static XStatus launch_program(Queue queue, const KernelCall *call) {
    size_t step_bytes = (size_t)call->program->count * sizeof(Step);
    ProgramCall *both = uncounted_alloc(sizeof *both + step_bytes);
    both->call = *call;
    both->count = call->program->count;
    memcpy(both->steps, call->program->step, step_bytes);
    XStatus status = sim_launch(queue, run_program, both, sizeof *both + step_bytes);
    free(both);
    return status;
}

static XStatus launch(Queue queue, const KernelCall *call) {
    if (call->program)
        return launch_program(queue, call);
    if (call->table)
        return sim_launch(queue, run_table, &(TableCall){*call, *call->table}, sizeof(TableCall));
    return sim_launch(queue, run, call, sizeof *call);
}

void sim_kernels_install(void) {
    launcher_register(&sim_backend, launch);
}
