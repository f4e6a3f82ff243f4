/* A program on the host. Each thread takes a patch through all steps, by the loops of the separate calls, and
 * the values between them stay in its cache. A step is left out while nothing that it depends on has moved,
 * so numbers, and what follows from a broadcast operand alone, are worked out once for many patches. */
#include "base/workers.h"
#include "core/cpu/convert.h"
#include "core/cpu/scratch.h"
#include "core/eval/cpu/lookahead.h"
#include "core/eval/program.h"
#include "core/map/cpu/apply.h"
#include "core/wide.h"

enum {
    PATCH_BYTES = 3072, /* of one value, so that a few fit the first cache */
    SLOW_TURN = 128,    /* the elements that a slow formula takes between two prefetches */
    LEAST_PATCHES = 32, /* that a thread takes at once, since nothing has prefetched its first */
    WIDEST_SCALAR = 16,
    BUFFERS_BYTES = 3 * MIB / 2
};

/* Beside the operands' bits: the patch's shape, on which even a number's array depends. */
#define SHAPE (1U << 31)

/* A step, with what is known of it for all patches. */
typedef struct {
    Step step;
    uint32_t sources;  /* a bit for each operand on which its value depends */
    uint16_t last_use; /* a step */
    uint16_t buffer;
    int8_t home; /* an operand of its own dtype whose memory can be its array, or -1 */
    uint8_t inputs, arguments;
    bool is_slow;
} Task;

/* A thread's own. All read the tasks of the one that has made the call. */
typedef struct {
    Task tasks[MAX_STEPS];
    uint16_t free_buffers[MAX_STEPS];
    void *array[MAX_STEPS];                           /* of each step's values */
    _Alignas(CACHE_LINE) char buffers[BUFFERS_BYTES]; /* the first is a spare one */
    _Alignas(CACHE_LINE) char stage[STAGE_BYTES];
} Scratch;
_Static_assert(sizeof(Scratch) <= THREAD_SCRATCH_BYTES, "it is a thread's scratch memory");
_Static_assert((MAX_STEPS + 1) * (LONGEST_VECTOR * WIDEST_SCALAR + CACHE_LINE) <= BUFFERS_BYTES, "all fit");

typedef struct {
    Task *tasks;
    int count;
    Patches patches;
    size_t buffer_bytes;
    int64_t turns; /* of the lookahead in a patch */
} Plan;

/* ---- planning ---- */

/* The elements in so many bytes, in whole vectors. */
static int64_t elements_in(size_t bytes, size_t element_bytes) {
    return (int64_t)max_size(round_down(bytes / element_bytes, LONGEST_VECTOR), LONGEST_VECTOR);
}

/* Even a buffer for each step would fit. A line between them keeps them off each other's sets of the cache.
 */
static void cut_into_patches(Plan *plan, const KernelCall *call) {
    size_t widest = 1;
    for (int s = 0; s < plan->count; s++)
        widest = max_size(widest, xm_dtype_size(wide_of(call->program->step[s].dtype)));
    size_t room = BUFFERS_BYTES / ((size_t)plan->count + 1) - CACHE_LINE;
    patches_cut(&plan->patches, call, elements_in(min_size(room, PATCH_BYTES), widest));
    size_t elements = (size_t)(plan->patches.height * plan->patches.width);
    plan->buffer_bytes = round_up(elements * widest, CACHE_LINE) + CACHE_LINE;
}

static bool moves(const Plan *plan, const Task *task) {
    return task->sources & plan->patches.moving;
}

/* A load may leave its values where they lie, and a formula write its own straight into the result. */
static void find_home(Plan *plan, const KernelCall *call, Task *access) {
    Task *value = access->step.action == LOAD ? access : &plan->tasks[access->step.argument[0]];
    bool can_go_there =
        value == access || (value->inputs > 0 && value->step.action != FORMULA_COPY && moves(plan, value));
    if (can_go_there && call->operand[access->step.operand].dtype == value->step.dtype)
        value->home = (int8_t)access->step.operand;
}

static void list_tasks(Plan *plan, const KernelCall *call) {
    int64_t slow_turns = divided_up(plan->patches.height * plan->patches.width, SLOW_TURN);
    plan->turns = 0;
    for (int s = 0; s < plan->count; s++) {
        Step step = call->program->step[s];
        bool is_access = step.action == LOAD || step.action == STORE;
        Task *task = &plan->tasks[s];
        *task = (Task){step,
                       is_access ? 1U << step.operand : SHAPE,
                       .home = -1,
                       (uint8_t)input_count_of(step.action),
                       (uint8_t)argument_count_of(step.action),
                       !is_access && has_vector_math(step.action)};
        for (int i = 0; i < task->inputs; i++) {
            task->sources |= plan->tasks[step.argument[i]].sources;
            plan->tasks[step.argument[i]].last_use = (uint16_t)s;
        }
        if (is_access)
            find_home(plan, call, task);
        if (task->inputs > 0 && moves(plan, task))
            plan->turns += task->is_slow ? slow_turns : 1;
    }
}

/* A value that may serve the next patch too keeps its buffer to itself. */
static void assign_buffers(Plan *plan, uint16_t *free_buffers) {
    uint16_t count = 1;
    size_t free_count = 0;
    for (int s = 0; s < plan->count && plan->tasks[s].step.action != STORE; s++) {
        Task *task = &plan->tasks[s];
        task->buffer = free_count > 0 && moves(plan, task) ? free_buffers[--free_count] : count++;
        for (int i = 0; i < task->inputs; i++) {
            Task *input = &plan->tasks[task->step.argument[i]];
            if (input->last_use == s && moves(plan, input)) {
                free_buffers[free_count++] = input->buffer;
                input->last_use = 0;
            }
        }
    }
}

/* ---- running ---- */

typedef struct {
    const Plan *plan;
    Scratch *scratch;
    Lookahead ahead;
} Worker;

static void cast(XDType scalar, void *to, XDType wide, const void *from, int64_t count, void *spare) {
    bool is_wide = scalar == wide_of(scalar);
    narrow_array(scalar, is_wide ? to : spare, 1, wide, from, count);
    if (!is_wide)
        widen_array(wide_of(scalar), to, scalar, spare, 1, count);
}

static void apply(Worker *worker, const Task *task, void *result, int64_t count) {
    const Step *step = &task->step;
    void *arrays[MAP_OPERANDS] = {result};
    double numbers[MAX_NUMBERS] = {step->number};
    for (int i = 0; i < task->inputs; i++)
        arrays[1 + i] = worker->scratch->array[step->argument[i]];
    for (int i = task->inputs; i < task->arguments; i++)
        numbers[i - task->inputs] = worker->plan->tasks[step->argument[i]].step.number;
    for (; task->is_slow && count > SLOW_TURN; count -= SLOW_TURN) {
        cpu_appliers[step->dtype](step->action, arrays, numbers, SLOW_TURN);
        lookahead_turn(&worker->ahead);
        for (int k = 0; k <= task->inputs; k++)
            arrays[k] = (char *)arrays[k] + SLOW_TURN * xm_dtype_size(step->dtype);
    }
    cpu_appliers[step->dtype](step->action, arrays, numbers, count);
}

static void run_task(Worker *worker, int s, const Patch *patch) {
    const Task *task = &worker->plan->tasks[s];
    const Step *step = &task->step;
    char *buffers = worker->scratch->buffers;
    int64_t count = patch->height * patch->width;
    bool is_at_home = task->home >= 0 && patch_is_array(patch, task->home);
    void *array = is_at_home ? patch->start[task->home] : buffers + task->buffer * worker->plan->buffer_bytes;
    worker->scratch->array[s] = array;
    if (task->inputs > 0)
        lookahead_turn(&worker->ahead);

    if (step->action == LOAD) {
        if (!is_at_home)
            patch_load(patch, (int)step->operand, step->dtype, array, buffers);
    } else if (step->action == STORE || step->action == FORMULA_COPY) {
        const void *values = worker->scratch->array[step->argument[0]];
        XDType wide = wide_of(worker->plan->tasks[step->argument[0]].step.dtype);
        if (step->action == FORMULA_COPY)
            cast(step->dtype, array, wide, values, count, buffers);
        else if (values != patch->start[step->operand] || step->dtype != wide)
            patch_store(patch, (int)step->operand, wide, values, buffers);
    } else {
        apply(worker, task, array, count);
    }
}

static void run_patches(void *context, size_t begin, size_t end) {
    const Plan *plan = context;
    Worker worker;
    worker.plan = plan;
    worker.scratch = thread_scratch();
    lookahead_plan(&worker.ahead, &plan->patches, plan->turns);
    Patch two[2];
    patch_find(&two[0], &plan->patches, worker.scratch->stage, (int64_t)begin);
    for (size_t index = 0, goes_on = true; goes_on; index++) {
        const Patch *patch = &two[index % 2];
        Patch *next = &two[(index + 1) % 2];
        if ((goes_on = patch_follow(next, patch, (int64_t)end)))
            lookahead_begin(&worker.ahead, next);
        if (patch->row == patch->top)
            patch_fill_stage(patch);
        uint32_t moved = patch->moved | plan->patches.moving;
        for (int s = 0; s < plan->count; s++)
            if (plan->tasks[s].sources & moved)
                run_task(&worker, s, patch);
    }
}

XStatus cpu_eval(const KernelCall *call) {
    Scratch *scratch = thread_scratch();
    if (!scratch)
        return fail_scratch();
    Plan plan;
    plan.tasks = scratch->tasks;
    plan.count = call->program->count;
    cut_into_patches(&plan, call);
    list_tasks(&plan, call);
    assign_buffers(&plan, scratch->free_buffers);
    const Patches *patches = &plan.patches;
    size_t grain = max_size(cpu_grain(patches->height * patches->width * MAP_OPERANDS), LEAST_PATCHES);
    return scratch_for(workers_available(), (size_t)patches->tiles,
                       divide_up(grain, (size_t)(patches->tile_height / patches->height)), run_patches,
                       &plan);
}
