/* Calls of the library under random faults. A fault strikes the calling thread alone, during one call, so
 * each failure either has a known cause or fails the test. Everything here is the calling thread's own. */
#ifndef XMEM_TEST_SOAK_CALLS_H
#define XMEM_TEST_SOAK_CALLS_H

#include "test/harness.h"

typedef struct {
    size_t calls;
    size_t host_faults, device_faults; /* that were reached */
    size_t failed_by_fault;
    size_t refused; /* at a limit or a lock */
} CallCounts;

void call_counts_add(CallCounts *sum, const CallCounts *more);

/* From now on one call in `odds` has an allocation or a call of the simulated device fail; 0 for none. */
void calls_begin(size_t odds);

/* Ends the faults, and adds what has happened since calls_begin to the counts. */
void calls_end(CallCounts *counts);

size_t calls_so_far(void);

/* Lets calls fail with this status though no fault has struck, until the excuses are dropped. */
void calls_excuse(XStatus status);
void calls_drop_excuses(void);

/* Each makes one call, whose arguments make none. They give its status, whether it succeeded, or its result.
 */
#define STATUS_OF(call) (calls_arm(), calls_judge(SITE(#call), call))
#define DONE(call) (STATUS_OF(call) == XM_OK)
#define MADE(call) (calls_arm(), calls_judge_result(SITE(#call), (void *)(call)))

void calls_arm(void);
XStatus calls_judge(Site site, XStatus status);
void *calls_judge_result(Site site, void *result);

/* xm_release as such a call. */
void call_release(XTensor *tensor);

#endif
