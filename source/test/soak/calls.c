#include "test/soak/calls.h"

#include "test/sim/sim.h"

static _Thread_local struct {
    size_t odds;
    unsigned excuses; /* a bit for each status */
    CallCounts counts;
} caller;

void call_counts_add(CallCounts *sum, const CallCounts *more) {
    sum->calls += more->calls;
    sum->host_faults += more->host_faults;
    sum->device_faults += more->device_faults;
    sum->failed_by_fault += more->failed_by_fault;
    sum->refused += more->refused;
}

void calls_begin(size_t odds) {
    caller.odds = odds;
    caller.excuses = 0;
    caller.counts = (CallCounts){0};
}

void calls_end(CallCounts *counts) {
    call_counts_add(counts, &caller.counts);
    calls_begin(0);
}

size_t calls_so_far(void) {
    return caller.counts.calls;
}

void calls_excuse(XStatus status) {
    caller.excuses |= 1U << status;
}

void calls_drop_excuses(void) {
    caller.excuses = 0;
}

/* Most calls take few steps, and some many. */
static size_t any_step(void) {
    return 1 + random_below((size_t)1 << random_below(5));
}

void calls_arm(void) {
    caller.counts.calls++;
    if (caller.odds == 0 || random_below(caller.odds) != 0)
        return;
    if (test_backend() == ON_SIM && random_below(3) != 0)
        sim_fail_own_nth(SIM_ANY_CALL, any_step());
    else
        malloc_fail_own_nth(any_step());
}

XStatus calls_judge(Site site, XStatus status) {
    bool host_fault = malloc_stop_failing_own();
    bool device_fault = sim_stop_failing_own();
    caller.counts.host_faults += host_fault;
    caller.counts.device_faults += device_fault;
    if (status == XM_OK)
        return XM_OK;

    bool by_fault = status == XM_ERR_NO_MEMORY
                        ? host_fault || device_fault
                        : device_fault && (status == XM_ERR_DEVICE || status == XM_ERR_UNSUPPORTED);
    if (!by_fault && !(caller.excuses & 1U << status))
        test_fail(site.file, site.line, "%s gives %s, with %s", site.text, xm_status_name(status),
                  host_fault     ? "a failed allocation"
                  : device_fault ? "a fault of the device"
                                 : "no fault and no excuse");
    check_failure(site, status, status, (const char *const[]){"xm_", NULL});
    ++*(by_fault ? &caller.counts.failed_by_fault : &caller.counts.refused);
    return status;
}

void *calls_judge_result(Site site, void *result) {
    if (!result && xm_last_status() == XM_OK)
        test_fail(site.file, site.line, "%s gives NULL and no status", site.text);
    (void)calls_judge(site, result ? XM_OK : xm_last_status());
    return result;
}

void call_release(XTensor *tensor) {
    calls_arm();
    xm_release(tensor);
    (void)calls_judge(SITE("xm_release"), XM_OK);
}
