/* Running a routine. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/linalg/product.h"
#include "core/map/map.h"
#include "core/network/exponents.h"
#include "core/network/routine.h"
#include "core/network/scaled.h"
#include "core/reduce/sum.h"
#include "tensor/access.h"
#include "transfer/transfer.h"

/* Progress is told after about so many multiply-adds, where an instruction counts as some more. */
static const double HOST_REPORT = 0x1p28, GPU_REPORT = 0x1p35, INSTRUCTIONS_IN_A_REPORT = 4096;
enum { WHOLE_WORK = 1000000 };

typedef struct {
    const Routine *routine;
    XTensor *const *operands;
    const SliceRange *range;
    XTensor *store[STORES];
    XStream *stream;
    int64_t slice;
    double work, done, reported;
    int64_t shared_exponent, exponent; /* of what the slices share, and of the total and the result */
    bool has_exponent;
} Execution;

/* ---- instructions ---- */

static XTensor *view_of(const Execution *execution, const Argument *argument) {
    Address address = argument->address;
    const XTensor *whole =
        address.store == IN_OPERAND ? execution->operands[address.index] : execution->store[address.store];
    Layout layout;
    layout.rank = argument->shape.rank;
    layout.offset = whole->offset + address.offset;
    if (address.digit_count > 0)
        layout.offset += slice_offset((const SliceDigit *)execution->routine->digits.at + address.first_digit,
                                      address.digit_count, execution->slice);
    for (int axis = 0; axis < layout.rank; axis++) {
        layout.dim[axis] = argument->shape.dim[axis];
        layout.stride[axis] = argument->stride[axis];
    }
    return tensor_view(whole, &layout);
}

static XStatus launch(const Execution *execution, KernelId id, const Instruction *instruction,
                      XTensor **views) {
    Call call;
    call_begin(&call, id);
    call_operand(&call, views[0], id == KERNEL_FOREST || id == KERNEL_STRIP ? XM_READ_WRITE : XM_WRITE);
    for (size_t i = 1; i < instruction->argument_count; i++)
        call_operand(&call, views[i], views[i]->dtype == XM_I32 ? XM_READ_WRITE : XM_READ);
    if (id == KERNEL_STEP_PRODUCT) {
        int64_t wanted = (int64_t)product_plan(&call, 1, 0);
        if (wanted > 0) {
            int64_t *bytes = call_operand(&call, execution->store[IN_WORKSPACE], XM_WRITE)->dim;
            *bytes = lesser(*bytes, wanted);
        }
    } else {
        call.kernel.parameter[NETWORK_PIECES] = (double)instruction->pieces;
        call.kernel.parameter[NETWORK_SLICE] = (double)execution->slice;
        call.kernel.parameter[NETWORK_SHARED_BYTES] = (double)instruction->shared_bytes;
    }
    return call_run(&call);
}

static XStatus read_slot(const Execution *execution, size_t slot, int32_t *value) {
    return tensor_exchange(execution->store[IN_EXPONENTS], XM_READ, slot * sizeof *value, value,
                           sizeof *value);
}

/* The total takes the exponent of the largest slice so far, more or less. A slice of zeros has none. */
static XStatus align(Execution *execution, XTensor *root, size_t slot) {
    int32_t stripped = 0;
    int32_t largest = 0;
    TRY(read_slot(execution, STRIPPED_SLOT, &stripped));
    TRY(read_slot(execution, slot, &largest));
    if (largest == NO_EXPONENT)
        return XM_OK;
    int64_t exponent = execution->shared_exponent + stripped;
    if (execution->range->exponent && (!execution->has_exponent || exponent > execution->exponent + SLACK)) {
        int64_t shift = execution->has_exponent ? execution->exponent - exponent : 0;
        TRY(scale_by_power(execution->store[IN_TOTAL], (double)shift));
        TRY(scale_by_power(execution->store[IN_RESULT], (double)shift));
        execution->exponent = exponent;
        execution->has_exponent = true;
    }
    return scale_by_power(root, (double)(exponent - execution->exponent));
}

static XStatus carry_out(Execution *execution, const Instruction *instruction, XTensor **views) {
    switch (instruction->opcode) {
    case DO_FOREST:
        return launch(execution, KERNEL_FOREST, instruction, views);
    case DO_CHAIN:
        return launch(execution, KERNEL_CHAIN, instruction, views);
    case DO_PRODUCT:
        return launch(execution, KERNEL_STEP_PRODUCT, instruction, views);
    case DO_MULTIPLY:
        return map_into(views[0], &(Map){FORMULA_MULTIPLY, {views[1], views[2]}});
    case DO_ADD:
        return map_into(views[0], &(Map){FORMULA_ADD, {views[1], views[2]}});
    case DO_SUM:
        return sum_into(views[0], views[1]);
    case DO_RESCALE:
        return launch(execution, KERNEL_STRIP, instruction, views);
    case DO_ALIGN:
        return align(execution, views[0], instruction->pieces);
    default:
        return xm_dtype(views[0]) == xm_dtype(views[1])
                   ? tensor_copy_within(views[0], views[1])
                   : map_into(views[0], &(Map){FORMULA_COPY, {views[1]}, .dtype = xm_dtype(views[0])});
    }
}

static XStatus execute(Execution *execution, const Instruction *instruction) {
    const Argument *arguments =
        (const Argument *)execution->routine->arguments.at + instruction->first_argument;
    XTensor *views[MAX_OPERANDS] = {NULL};
    size_t count = 0;
    while (count < instruction->argument_count && (views[count] = view_of(execution, &arguments[count])))
        count++;
    XStatus status =
        count == instruction->argument_count ? carry_out(execution, instruction, views) : XM_ERR_NO_MEMORY;
    while (count > 0)
        xm_release(views[--count]);
    return status;
}

/* ---- progress ---- */

static double report_interval(const Execution *execution) {
    return execution->stream ? GPU_REPORT : HOST_REPORT;
}

static double work_of(const Execution *execution, const Instruction *instruction) {
    return instruction->multiply_adds + report_interval(execution) / INSTRUCTIONS_IN_A_REPORT;
}

static size_t phase_start(const Routine *routine, unsigned number) {
    return number == 0 ? 0 : routine->phase_end[number - 1];
}

/* Of the first variant, which stands for all. */
static double work_of_phase(const Execution *execution, Phase phase) {
    const Routine *routine = execution->routine;
    double work = 0;
    for (size_t i = phase_start(routine, phase); i < routine->phase_end[phase]; i++)
        work += work_of(execution, (const Instruction *)routine->instructions.at + i);
    return work;
}

static XStatus report(Execution *execution, size_t done) {
    const SliceRange *range = execution->range;
    execution->reported = execution->done;
    if (!range->progress)
        return XM_OK;
    if (execution->stream)
        TRY(stream_wait(NULL, stream_now(execution->stream)));
    if (range->progress(range->payload, done, WHOLE_WORK))
        return XM_OK;
    return fail(XM_ERR_STOPPED, "the progress function has stopped it in slice %" PRId64, execution->slice);
}

/* ---- the whole ---- */

static unsigned variant_of(const Routine *routine, int64_t slice) {
    unsigned variant = 0;
    for (int i = 0; i < routine->uneven_count; i++)
        variant |= (unsigned)(label_part(&routine->uneven[i], slice) >= routine->uneven[i].longer) << i;
    return variant;
}

static XStatus run_phase(Execution *execution, Phase phase) {
    const Routine *routine = execution->routine;
    unsigned number = phase_number(phase, phase == ONCE ? 0 : variant_of(routine, execution->slice));
    if (execution->store[IN_EXPONENTS] && phase != EACH_TOTAL)
        TRY(tensor_clear(execution->store[IN_EXPONENTS]));
    for (size_t i = phase_start(routine, number); i < routine->phase_end[number]; i++) {
        const Instruction *instruction = (const Instruction *)routine->instructions.at + i;
        TRY(execute(execution, instruction));
        execution->done += phase == EACH_TOTAL ? 0 : work_of(execution, instruction);
        if (execution->done - execution->reported >= report_interval(execution))
            TRY(report(execution,
                       (size_t)fmin(WHOLE_WORK * execution->done / execution->work, WHOLE_WORK - 1)));
    }
    return XM_OK;
}

/* As one transfer. */
static XStatus gather(const Execution *execution, const Resident *residents, size_t count, Use *uses,
                      Piece *pieces) {
    const XTensor *block = execution->store[IN_BLOCK];
    uses[0] = (Use){block, XM_WRITE};
    for (size_t i = 0; i < count; i++)
        uses[i + 1] = (Use){execution->operands[residents[i].operand], XM_READ};
    TRY(uses_acquire(uses, count + 1, execution->stream));
    Side side = {tensor_device(block)};
    Transfer transfer = {side, side, pieces};
    for (size_t i = 0; i < count; i++) {
        char *to = uses[0].data + (size_t)residents[i].offset * block->element_bytes;
        transfer_add(&transfer, (Piece){to, uses[i + 1].data, tensor_bytes(uses[i + 1].tensor)}, 0);
    }
    XStatus status = transfer_run(&transfer, execution->stream);
    uses_release(uses, count + 1, execution->stream);
    return status;
}

/* An operand in a pool that spills may be a view of more than fits there beside the others, so it ends a
 * batch. */
static XStatus gather_residents(const Execution *execution) {
    const Resident *residents = execution->routine->residents.at;
    size_t count = execution->routine->residents.count;
    Use *uses = malloc((count + 1) * sizeof *uses);
    Piece *pieces = malloc((count + 1) * sizeof *pieces);
    XStatus status = uses && pieces ? XM_OK : fail_records();
    for (size_t first = 0, end = 1; status == XM_OK && end <= count; end++) {
        if (end == count || tensor_place(execution->operands[residents[end - 1].operand])->spill) {
            status = gather(execution, residents + first, end - first, uses, pieces);
            first = end;
        }
    }
    free(uses);
    free(pieces);
    return status;
}

static XStatus run_slices(Execution *execution) {
    const Routine *routine = execution->routine;
    const SliceRange *range = execution->range;
    XTensor *total = execution->store[IN_TOTAL];
    execution->work = work_of_phase(execution, ONCE) +
                      work_of_phase(execution, EACH_SLICE) * (double)(range->end - range->first);
    if (execution->store[IN_TABLES])
        TRY(tensor_write(execution->store[IN_TABLES], routine->tables.at));
    TRY(gather_residents(execution));
    TRY(run_phase(execution, ONCE));
    int32_t stripped = 0;
    if (execution->store[IN_EXPONENTS])
        TRY(read_slot(execution, STRIPPED_SLOT, &stripped));
    execution->shared_exponent = stripped;
    for (int64_t slice = range->first; slice < range->end; slice++) {
        execution->slice = slice;
        if (total && (slice == range->first || slice % routine->summed_slices == 0))
            TRY(tensor_clear(total));
        TRY(run_phase(execution, EACH_SLICE));
        if (slice + 1 == range->end || (slice + 1) % routine->summed_slices == 0)
            TRY(run_phase(execution, EACH_TOTAL));
    }
    if (range->exponent)
        *range->exponent = execution->exponent;
    return report(execution, WHOLE_WORK);
}

static XStatus allocate(Execution *execution, const Network *network) {
    const Routine *routine = execution->routine;
    XMem *pool = result_pool(execution->operands[0]);
    XShape shape = network_shape(network);
    bool is_whole = execution->range->end - execution->range->first == routine->slices;
    execution->store[IN_RESULT] = (is_whole && !execution->range->exponent ? tensor_new : tensor_zeros)(
        pool, network->dtype, shape.rank, shape.dim);
    if (!execution->store[IN_RESULT])
        return noted_cause()->status;
    for (int store = 0; store < STORES; store++)
        if (store != IN_RESULT && routine->elements[store] > 0 &&
            !(execution->store[store] =
                  tensor_new(pool, routine->dtype[store], 1, &routine->elements[store])))
            return noted_cause()->status;
    return XM_OK;
}

XTensor *routine_run(const Routine *routine, const Network *network, XTensor *const *operands,
                     const SliceRange *range) {
    Execution execution = {routine, operands, range, .stream = stream_current(tensor_device(operands[0]))};
    XStatus status = allocate(&execution, network);
    if (status == XM_OK)
        status = run_slices(&execution);
    for (int store = 0; store < STORES; store++)
        if (store != IN_RESULT)
            xm_release(execution.store[store]);
    return tensor_if_ok(execution.store[IN_RESULT], status);
}
