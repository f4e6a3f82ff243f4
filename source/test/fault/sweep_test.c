/* Each step of each call fails in turn. The call then succeeds all the same, or it gives a status, changes
 * nothing and succeeds when it is made again. */
#include "test/fault/sweep.h"

#include <string.h>

#include "test/sim/sim.h"
#include "test/support/recorder.h"
#include "test/support/sample.h"

SUITE("fault/sweep", ON_CPU | ON_SIM);

static Call *calls;

void sweep_register(Call *call) {
    call->next = calls;
    calls = call;
}

typedef struct {
    void (*fail_nth)(size_t n);
    bool (*stop_failing)(void);
    bool needs_new_streams; /* since a stream keeps the events that it has made */
} Fault;

typedef struct {
    Fault fault;
    Scene scene;
    XScope scope;
    Snapshot before, after, seen;
    size_t refusals;
} Sweep;

static void begin_scene(Sweep *sweep) {
    Scene *scene = &sweep->scene;
    if (test_backend() != ON_CPU && (!scene->current || sweep->fault.needs_new_streams)) {
        scene->earlier = extra_stream();
        scene->current = extra_stream();
    }
    sweep->scope = xm_scope_begin();
    scene_set(scene);
}

static void end_scene(const Sweep *sweep) {
    xm_scope_end(sweep->scope);
    for (size_t i = 0; i < SCENE_POOLS; i++)
        CHECK_EQUAL(live_blocks(sweep->scene.pool[i]), 0);
}

static void check_tensors(const Snapshot *seen, const Snapshot *expected, unsigned exempt) {
    for (size_t i = 0; i < COUNT_OF(seen->tensor); i++) {
        CHECK_THAT(seen->tensor[i].pool == expected->tensor[i].pool, "tensor %zu lies in the wrong pool", i);
        CHECK_THAT((exempt >> i & 1) || memcmp(seen->tensor[i].values, expected->tensor[i].values,
                                               sizeof seen->tensor[i].values) == 0,
                   "tensor %zu has the wrong values", i);
    }
}

/* Each counter is the one in `a` or the one in `b`. */
static void check_counters(const Snapshot *seen, const Snapshot *a, const Snapshot *b) {
    for (size_t i = 0; i < SCENE_POOLS; i++)
        CHECK_THAT((seen->live_bytes[i] == a->live_bytes[i] && seen->live_blocks[i] == a->live_blocks[i]) ||
                       (seen->live_bytes[i] == b->live_bytes[i] && seen->live_blocks[i] == b->live_blocks[i]),
                   "pool %zu has %zu bytes in %zu blocks, not %zu in %zu", i, seen->live_bytes[i],
                   seen->live_blocks[i], a->live_bytes[i], a->live_blocks[i]);
}

static void check_unchanged(Sweep *sweep, const Call *call, XStatus status) {
    CHECK_FAILS(status, status, "xm_");
    const Snapshot *seen = scene_snapshot(&sweep->scene, &sweep->seen);
    check_tensors(seen, &sweep->before, status == XM_ERR_DEVICE ? call->writes : 0);
    check_counters(seen, &sweep->before, call->writes ? &sweep->after : &sweep->before);
}

static void check_done(Sweep *sweep) {
    const Snapshot *seen = scene_snapshot(&sweep->scene, &sweep->seen);
    check_tensors(seen, &sweep->after, 0);
    check_counters(seen, &sweep->after, &sweep->after);
    CHECK_BYTES(seen->values, sweep->after.values, sizeof seen->values);
}

/* Whether the call has an n-th step. */
static bool fail_step(Sweep *sweep, const Call *call, size_t n) {
    test_context("%s, with step %zu failing", call->name, n);
    begin_scene(sweep);
    sweep->fault.fail_nth(n);
    XStatus status = call->make(&sweep->scene);
    bool reached = sweep->fault.stop_failing();
    if (status != XM_OK) {
        CHECK(reached);
        sweep->refusals++;
        check_unchanged(sweep, call, status);
        CHECK_OK(call->make(&sweep->scene));
    }
    check_done(sweep);
    end_scene(sweep);
    return reached;
}

static void sweep_call(Sweep *sweep, const Call *call) {
    test_context("%s, without a fault", call->name);
    begin_scene(sweep);
    scene_snapshot(&sweep->scene, &sweep->before);
    CHECK_OK(call->make(&sweep->scene));
    scene_snapshot(&sweep->scene, &sweep->after);
    end_scene(sweep);
    for (size_t n = 1; fail_step(sweep, call, n); n++)
        continue;
}

/* `options` are those of the pools on the device under test. */
static void sweep_all(Fault fault, const XMemOptions *options) {
    Sweep *sweep = test_buffer(sizeof *sweep);
    sweep->fault = fault;
    XMem **pool = sweep->scene.pool;
    pool[PAGEABLE] = host_pool();
    pool[PINNED] = pinned_pool();
    pool[DEVICE] = extra_pool(test_device(), options);
    pool[PEER] = peer_pool();
    pool[SPARE] = extra_pool(test_device(), options);
    pool[SPARE_PINNED] = extra_pool(XM_CPU, XM_POOL_OPTIONS(.kind = XM_PINNED, .limit = 64 * KIB));
    pool[CRAMPED] = extra_pool(test_device(), XM_POOL_OPTIONS(.limit = 2 * (size_t)CRAMPED_ROOM));
    for (const Call *call = calls; call; call = call->next)
        sweep_call(sweep, call);
    CHECK(sweep->refusals > 0);
}

TEST(each_call_survives_each_failed_malloc) {
    sweep_all((Fault){malloc_fail_nth, malloc_stop_failing}, NULL);
}

static void fail_nth_device_call(size_t n) {
    sim_fail_nth(SIM_ANY_CALL, n);
}

TEST_WITH(each_call_survives_each_failed_allocation_pin_copy_kernel_record_and_wait, ON_SIM) {
    sweep_all((Fault){fail_nth_device_call, sim_stop_failing}, NULL);
}

TEST_WITH(each_call_survives_each_of_those_in_pools_of_segments_and_in_debug_pools, ON_SIM) {
    sweep_all((Fault){fail_nth_device_call, sim_stop_failing}, XM_POOL_OPTIONS(.debug = true));
    sim_set_quirks((SimQuirks){.refuses_ranges = true});
    sweep_all((Fault){fail_nth_device_call, sim_stop_failing}, NULL);
}

static void fail_nth_creation(size_t n) {
    sim_fail_nth(1U << SIM_CREATE, n);
}

TEST_WITH(each_call_survives_each_failed_creation_of_an_event_or_a_stream, ON_SIM | FRESH) {
    sweep_all((Fault){fail_nth_creation, sim_stop_failing, .needs_new_streams = true}, NULL);
}

/* A pool gets over one refusal by trying again, so here the n-th request and all after it are refused. */
static Recorder *recorder;

static void refuse_from_nth_request(size_t n) {
    recorder->requests_left = n - 1;
    recorder->refusals = 0;
}

static bool stop_refusing(void) {
    recorder->requests_left = SIZE_MAX;
    return recorder->refusals > 0;
}

static const XMemOptions *recorded_options(void) {
    recorder = recorder_new(test_pool());
    recorder->allocator.shutdown = NULL; /* it serves two pools */
    XMemOptions *options = test_buffer(sizeof *options);
    *options = *XM_POOL_OPTIONS(.placement = &recorder->allocator);
    return options;
}

TEST(each_call_survives_running_out_of_memory_at_each_of_its_blocks) {
    sweep_all((Fault){refuse_from_nth_request, stop_refusing}, recorded_options());
}

TEST(each_call_survives_each_failed_malloc_over_a_placement) {
    sweep_all((Fault){malloc_fail_nth, malloc_stop_failing}, recorded_options());
}
