/* Which calls go to cuDNN, and what is kept for them: the library, and for each GPU a handle and some plans.
 */
#include "core/attention/cuda/fused.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/symbol.h"
#include "core/attention/cuda/graph.h"
#include "core/cuda/kernels.h"
#include "device/device.h"

#ifdef HAS_CUDNN

enum { OLDEST_VERSION = 91300, KEPT_PLANS = 32 };

/* A plan takes about a second to compile. So only large, round shapes get one: those repay it, and a length
 * that grows token by token meets few of them. On heads of fewer numbers it is no faster than our kernel. */
enum { ROUND_POSITIONS = 256, LEAST_NUMBERS = 1024 * 128, LEAST_QUERIES = 32768 };

typedef struct {
    Problem problem; /* zeros in a free slot */
    Plan plan;       /* without a descriptor if cuDNN has refused */
} Slot;

typedef struct {
    pthread_mutex_t lock;
    bool is_known;
    cudnnHandle_t handle; /* NULL for a GPU that does without */
    Slot slots[KEPT_PLANS];
    size_t oldest;
} Planner;

static Cudnn cudnn;
static bool is_open, is_verbose;
static Planner planners[MAX_DEVICES];

/* ---- the library ---- */

#define TELL(format, ...) \
    (is_verbose ? (void)fprintf(stderr, "xmem: cuDNN " format "\n", __VA_ARGS__) : (void)0)

/* It stays open, as its own threads and exit handlers expect. */
static void open_library(void) {
    const char *setting = secure_getenv("XMEM_CUDNN");
    if (setting && strcmp(setting, "0") == 0)
        return;
    is_verbose = setting && strcmp(setting, "verbose") == 0;
    void *library = dlopen("libcudnn.so.9", RTLD_NOW | RTLD_LOCAL);
    bool is_whole = library != NULL;
#define FIND(function) is_whole = is_whole && FIND_FUNCTION(cudnn.function, library, #function);
    CUDNN_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole) {
        TELL("is not used: %s", dlerror());
        return;
    }
    is_open = cudnn.cudnnGetVersion() >= OLDEST_VERSION;
    if (!is_open)
        TELL("is not used: its version %zu is older than %d", cudnn.cudnnGetVersion(), OLDEST_VERSION);
    for (size_t i = 0; i < MAX_DEVICES; i++)
        pthread_mutex_init(&planners[i].lock, NULL);
}

static XStatus cudnn_check(cudnnStatus_t status, const char *what) {
    if (status == CUDNN_STATUS_SUCCESS)
        return XM_OK;
    return fail(cudnn_lacks_memory(status) ? XM_ERR_NO_MEMORY : XM_ERR_DEVICE,
                "%s failed: %s; XMEM_CUDNN=0 does without cuDNN", what, cudnn.cudnnGetErrorString(status));
}

/* ---- plans ---- */

/* Only generations 90 and 100 have instructions for it that our own passes lack. */
static XStatus meet_gpu(Planner *planner, const Device *gpu) {
    int generation = 0;
    TRY(cuda_check(cudaDeviceGetAttribute(&generation, cudaDevAttrComputeCapabilityMajor, gpu->ordinal),
                   "cudaDeviceGetAttribute"));
    cudnnHandle_t handle = NULL;
    cudnnStatus_t status = generation == 9 || generation == 10 ? cudnn.cudnnCreate(&handle)
                                                               : CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH;
    if (!cudnn_refuses(status))
        TRY(cudnn_check(status, "cudnnCreate"));
    if (status == CUDNN_STATUS_SUCCESS)
        planner->handle = handle;
    else
        TELL("is not used on %s: %s", device_name(gpu).text, cudnn.cudnnGetErrorString(status));
    planner->is_known = true;
    return XM_OK;
}

static XStatus fill_slot(Slot *slot, cudnnHandle_t handle, const Problem *problem) {
    plan_destroy(&cudnn, &slot->plan);
    slot->problem = (Problem){0};
    cudnnStatus_t status = plan_make(&cudnn, handle, problem, &slot->plan);
    if (!cudnn_refuses(status))
        TRY(cudnn_check(status, "planning attention"));
    slot->problem = *problem;
    TELL("%s attention of %" PRId64 " x %" PRId64 ", %" PRId64 " heads of %" PRId64 " on %" PRId64 ": %s",
         slot->plan.descriptor ? "takes" : "refuses", problem->sequences, problem->positions, problem->heads,
         problem->width, problem->key_heads, cudnn.cudnnGetErrorString(status));
    return XM_OK;
}

/* Under the lock, with the GPU current. */
static XStatus find_plan(Planner *planner, const Device *gpu, const Problem *problem, Plan *plan) {
    *plan = (Plan){NULL};
    if (!planner->is_known)
        TRY(meet_gpu(planner, gpu));
    if (!planner->handle)
        return XM_OK;
    Slot *slot = planner->slots;
    while (slot < planner->slots + KEPT_PLANS && memcmp(&slot->problem, problem, sizeof *problem) != 0)
        slot++;
    if (slot == planner->slots + KEPT_PLANS) {
        slot = &planner->slots[planner->oldest++ % KEPT_PLANS];
        TRY(fill_slot(slot, planner->handle, problem));
    }
    *plan = slot->plan;
    return XM_OK;
}

/* ---- calls ---- */

static Problem problem_of(const Heads *heads) {
    Problem problem = {heads->dtype, heads->reach < heads->keys,  heads->all_heads / heads->heads,
                       heads->heads, heads->heads / heads->group, heads->keys,
                       heads->width};
    for (int role = Q; role <= ATTENDED; role++) {
        const HeadStack *stack = &heads->operand[role];
        problem.stride[role][0] =
            problem.sequences > 1 ? stack->sequence_stride : heads->keys * stack->row_stride;
        problem.stride[role][1] = stack->head_stride;
        problem.stride[role][2] = stack->row_stride;
    }
    return problem;
}

static bool is_worth_a_plan(const KernelCall *call, const Heads *heads) {
    for (int role = Q; role <= V; role++)
        if (heads->operand[role].sequence_stride <= 0 || heads->operand[role].head_stride <= 0)
            return false;
    return (heads->dtype == XM_F16 || heads->dtype == XM_BF16) &&
           (heads->width == 64 || heads->width == 128) && !has_operand(call, MASK) &&
           !has_operand(call, LENGTHS) && heads->scale > 0 && heads->queries == heads->keys &&
           heads->keys % ROUND_POSITIONS == 0 && (int64_t)heads->keys * heads->width >= LEAST_NUMBERS &&
           heads->all_heads * heads->queries >= LEAST_QUERIES;
}

/* A multiple of the alignment, since the positions are round. */
static int64_t count_log_totals(const Heads *heads) {
    return heads->all_heads * heads->queries;
}

XStatus fused_workspace(const Device *device, const KernelCall *call, size_t *bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    Heads heads = heads_of(call);
    *bytes = 0;
    if (!is_worth_a_plan(call, &heads))
        return XM_OK;
    pthread_once(&once, open_library);
    if (!is_open)
        return XM_OK;

    Problem problem = problem_of(&heads);
    Planner *planner = &planners[device_index(device)];
    Plan plan;
    CudaCaller caller;
    TRY(cuda_enter(device, &caller));
    pthread_mutex_lock(&planner->lock);
    XStatus status = find_plan(planner, device, &problem, &plan);
    pthread_mutex_unlock(&planner->lock);
    cuda_leave(caller);
    if (plan.descriptor)
        *bytes = FUSED_ALIGNMENT + (size_t)count_log_totals(&heads) * sizeof(float) + (size_t)plan.workspace;
    return status;
}

static XStatus attend_with(Planner *planner, Queue queue, const Heads *heads) {
    Problem problem = problem_of(heads);
    Plan plan;
    TRY(find_plan(planner, queue.device, &problem, &plan));
    TRY(cudnn_check(cudnn.cudnnSetStream(planner->handle, queue.handle), "cudnnSetStream"));
    float *log_totals = fused_log_totals(heads);
    return cudnn_check(
        plan_run(&cudnn, planner->handle, &plan, heads, log_totals, log_totals + count_log_totals(heads)),
        "cuDNN's attention");
}

XStatus fused_attend(Queue queue, const Heads *heads) {
    Planner *planner = &planners[device_index(queue.device)];
    pthread_mutex_lock(&planner->lock);
    XStatus status = attend_with(planner, queue, heads);
    pthread_mutex_unlock(&planner->lock);
    return status;
}

#else

XStatus fused_workspace(const Device *device, const KernelCall *call, size_t *bytes) {
    (void)device, (void)call;
    *bytes = 0;
    return XM_OK;
}

XStatus fused_attend(Queue queue, const Heads *heads) {
    (void)queue, (void)heads;
    return fail(XM_ERR_UNSUPPORTED, "xmem was built without cuDNN");
}

#endif
