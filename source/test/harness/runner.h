/* What the parts of the harness tell each other. */
#ifndef XMEM_TEST_HARNESS_RUNNER_H
#define XMEM_TEST_HARNESS_RUNNER_H

#include "test/harness.h"

/* One test on one back end. */
typedef struct {
    const Test *test;
    unsigned backend;
    uint64_t seed; /* the run's */
    TestLength length;
} Trial;

typedef enum { PASSED, FAILED, SKIPPED, OUTCOMES } Outcome;

/* "cpu", "sim" or "gpu". */
const char *backend_name(unsigned backend);

/* Runs the trial in this process, from within a CUnit test. */
Outcome trial_run(const Trial *trial);

/* The first failed check of the latest trial that failed here. */
const char *trial_complaint(void);

/* Looks for real GPUs, and adds the simulated ones after them if asked to. */
void devices_set_up(bool simulate);
bool backend_is_present(unsigned backend);

/* Before and after a test's body. The last makes checks of its own, and is left out if the body failed. */
void fixture_begin(unsigned backend, uint64_t seed);
void fixture_end(void);
void fixture_check_clean(void);

/* Seeds the calling thread's random numbers. */
void random_seed(uint64_t seed);

#endif
