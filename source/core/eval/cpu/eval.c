/* A program on the host. Each thread takes a patch through all steps, by the loops of the separate calls, and
 * the values between them stay in its cache. A step is left out while nothing that it depends on has moved,
 * so numbers, and what follows from a broadcast operand alone, are worked out once for many patches. */
#include "base/workers.h"
#include "core/cpu/convert.h"
#include "core/cpu/scratch.h"
#include "core/eval/cpu/patches.h"
#include "core/eval/program.h"
#include "core/map/cpu/apply.h"
#include "core/wide.h"

enum { PATCH_BYTES = 2048, TILE_BYTES = 16384 }; /* of a value */
enum { BUFFERS_BYTES = 3 * MIB / 2, LINE_BYTES = 64, LONGEST_VECTOR = 16, WIDEST_SCALAR = 16 };

/* With all patches' shapes, on which every step depends. */
#define SHAPE (1U << 31)

typedef struct {
    uint32_t sources;  /* a bit for each operand on which its value depends */
    uint16_t last_use; /* a step */
    uint16_t buffer;
    int8_t result; /* the operand in which it may be written at once, or -1 */
    uint8_t inputs, arguments;
} Placement;

/* A thread's own. All read the placements of the one that has made the call. */
typedef struct {
    Placement placement[MAX_STEPS];
    union {
        uint16_t free_buffers[MAX_STEPS];
        void *array[MAX_STEPS]; /* of each step's values */
    };
    _Alignas(LINE_BYTES) char buffers[BUFFERS_BYTES];
} Scratch;
_Static_assert(sizeof(Scratch) <= THREAD_SCRATCH_BYTES, "it is a thread's scratch memory");
_Static_assert((MAX_STEPS + 1) * (LONGEST_VECTOR * WIDEST_SCALAR + LINE_BYTES) <= BUFFERS_BYTES, "all fit");

typedef struct {
    const Program *program;
    const Placement *placement;
    Patches patches;
    uint32_t moving;
    size_t buffer_bytes; /* the first is a spare one */
} Plan;

/* ---- planning ---- */

static void trace_values(const KernelCall *call, Placement *placement) {
    const Program *program = call->program;
    for (int s = 0; s < program->count; s++) {
        const Step *step = &program->step[s];
        Placement *own = &placement[s];
        *own = (Placement){step->action == LOAD || step->action == STORE ? 1U << step->operand : SHAPE,
                           .result = -1, (uint8_t)input_count_of(step->action),
                           (uint8_t)argument_count_of(step->action)};
        for (int i = 0; i < own->inputs; i++) {
            own->sources |= placement[step->argument[i]].sources;
            placement[step->argument[i]].last_use = (uint16_t)s;
        }
    }
}

/* A value that may be needed for the next patch keeps its buffer. */
static void assign_buffers(const Program *program, uint32_t moving, Scratch *scratch) {
    Placement *placement = scratch->placement;
    size_t count = 0;
    size_t free_count = 0;
    for (int s = 0; s < program->count; s++) {
        const Step *step = &program->step[s];
        if (step->action == STORE) {
            Placement *value = &placement[step->argument[0]];
            value->result = (int8_t)(value->sources & moving ? step->operand : -1);
            continue;
        }
        bool reuses = free_count > 0 && placement[s].sources & moving;
        placement[s].buffer = reuses ? scratch->free_buffers[--free_count] : (uint16_t)count++;
        for (int i = 0; i < placement[s].inputs; i++) {
            Placement *input = &placement[step->argument[i]];
            if (input->last_use == s && input->sources & moving) {
                scratch->free_buffers[free_count++] = input->buffer;
                input->last_use = 0;
            }
        }
    }
}

/* The elements in so many bytes, in whole vectors. */
static int64_t elements_in(size_t bytes, size_t element_bytes) {
    return (int64_t)max_size(round_down(bytes / element_bytes, LONGEST_VECTOR), LONGEST_VECTOR);
}

static Plan make_plan(const KernelCall *call, Scratch *scratch) {
    const Program *program = call->program;
    size_t widest = 1;
    for (int s = 0; s < program->count; s++)
        widest = max_size(widest, xm_dtype_size(wide_of(program->step[s].dtype)));
    /* Even a buffer for each step would fit, with the spare one. */
    size_t room = BUFFERS_BYTES / ((size_t)program->count + 1) - LINE_BYTES;
    Plan plan = {program, scratch->placement,
                 patches_of(call, elements_in(min_size(room, PATCH_BYTES), widest),
                            elements_in(min_size(room, TILE_BYTES), widest))};
    plan.buffer_bytes =
        round_up((size_t)(plan.patches.height * plan.patches.width) * widest, LINE_BYTES) + LINE_BYTES;
    trace_values(call, scratch->placement);
    plan.moving = patches_moving(&plan.patches);
    assign_buffers(program, plan.moving, scratch);
    return plan;
}

/* ---- running ---- */

static void cast(XDType scalar, void *to, XDType wide, const void *from, int64_t count, void *spare) {
    bool is_wide = scalar == wide_of(scalar);
    narrow_array(scalar, is_wide ? to : spare, 1, wide, from, count);
    if (!is_wide)
        widen_array(wide_of(scalar), to, scalar, spare, 1, count);
}

static void apply(const Plan *plan, int s, void **array, int64_t count) {
    const Step *step = &plan->program->step[s];
    const Placement *placement = &plan->placement[s];
    void *arrays[MAP_OPERANDS] = {array[s]};
    double numbers[MAX_NUMBERS] = {step->number};
    for (int i = 0; i < placement->inputs; i++)
        arrays[1 + i] = array[step->argument[i]];
    for (int i = placement->inputs; i < placement->arguments; i++)
        numbers[i - placement->inputs] = plan->program->step[step->argument[i]].number;
    cpu_appliers[step->dtype](step->action, arrays, numbers, count);
}

static void run_step(const Plan *plan, int s, const Patch *patch, Scratch *scratch) {
    const Step *step = &plan->program->step[s];
    const Placement *placement = &plan->placement[s];
    void **array = scratch->array;
    void *spare = scratch->buffers;
    int64_t count = patch->height * patch->width;
    XDType source_wide = wide_of(plan->program->step[step->argument[0]].dtype);
    if (step->action == STORE) {
        if (array[step->argument[0]] != patch->start[step->operand])
            patch_store(patch, (int)step->operand, source_wide, array[step->argument[0]], spare);
        return;
    }
    int home = step->action == LOAD           ? (int)step->operand
               : step->action == FORMULA_COPY ? -1
                                              : placement->result;
    bool is_at_home = home >= 0 && patch_is_array(patch, home, step->dtype);
    array[s] =
        is_at_home ? patch->start[home] : scratch->buffers + (1U + placement->buffer) * plan->buffer_bytes;
    if (step->action == FORMULA_COPY)
        cast(step->dtype, array[s], source_wide, array[step->argument[0]], count, spare);
    else if (step->action != LOAD)
        apply(plan, s, array, count);
    else if (!is_at_home)
        patch_load(patch, home, step->dtype, array[s], spare);
}

static void run_patches(void *context, size_t begin, size_t end) {
    const Plan *plan = context;
    Scratch *scratch = thread_scratch();
    Patch patch;
    patch_find(&patch, &plan->patches, (int64_t)begin);
    for (uint32_t moved = UINT32_MAX;; moved = patch_advance(&patch) | plan->moving) {
        for (int s = 0; s < plan->program->count; s++)
            if (plan->placement[s].sources & moved)
                run_step(plan, s, &patch, scratch);
        if (++begin == end)
            return;
    }
}

XStatus cpu_eval(const KernelCall *call) {
    Scratch *scratch = thread_scratch();
    if (!scratch)
        return fail_scratch();
    Plan plan = make_plan(call, scratch);
    int64_t cost = plan.patches.height * plan.patches.width * call->program->count;
    return scratch_for(workers_available(), (size_t)plan.patches.count, cpu_grain(cost), run_patches, &plan);
}
