/* A simulated GPU, which makes a missing wait fail on every machine.
 *
 * The host cannot touch its memory, which holds garbage when fresh. Its streams run their work as late as
 * CUDA's rules allow, in a seeded order: only when someone waits for it, or has asked about it many times.
 * Whatever CUDA would refuse or leave undefined is a fault, and fails the test that is running. A forked
 * child that uses it in any way is aborted. */
#ifndef XMEM_TEST_SIM_SIM_H
#define XMEM_TEST_SIM_SIM_H

#include "device/backend.h"

extern const Backend sim_backend;

/* ---- kernels ---- */

/* Queues kernel(copy), where `copy` holds the argument's bytes as they are now, aligned as by malloc. */
XStatus sim_launch(Queue queue, void (*kernel)(void *argument), const void *argument, size_t bytes);

/* For a running kernel, on its own thread: where the bytes at a device address really are. Unless all of them
 * are mapped on the kernel's device, that is a fault and the kernel ends here. NULL gives NULL. Addresses
 * that are near each other stay as near, so where the extent is not known, 1 byte will do. */
void *sim_translate(const void *address, size_t bytes);

/* Gives the operations their kernels for this back end. The harness calls it once. */
void sim_kernels_install(void);

/* ---- control ---- */

/* Adds one more simulated device to the library, and returns its id. */
int sim_add_device(void);

/* All zero is a healthy machine, which is what each test starts with. */
typedef struct {
    bool refuses_to_pin;
    bool refuses_ranges; /* so that new pools use segments */
    size_t capacity;     /* the bytes that each device really has to give; 0 for all that it claims */
} SimQuirks;
void sim_set_quirks(SimQuirks quirks);

typedef enum {
    SIM_ALLOCATE, /* allocate, reserve and map */
    SIM_PIN,
    SIM_CREATE, /* a stream or an event */
    SIM_RECORD,
    SIM_WAIT, /* of a stream for an event */
    SIM_SYNC, /* of the host for a stream or an event */
    SIM_DEVICE_SYNC,
    SIM_COPY,
    SIM_GATHER,
    SIM_KERNEL,
    SIM_HOST_CALL,
    SIM_CALL_KINDS
} SimCall;

#define SIM_ANY_CALL ((1U << SIM_CALL_KINDS) - 1)

/* Makes the n-th call from now fail and do nothing, counting the kinds whose bits are set in `kinds`. */
void sim_fail_nth(unsigned kinds, size_t n);

/* Whether that call has been reached. Either way, none fails after this. */
bool sim_stop_failing(void);

/* The same two for the calling thread's own calls, whatever other threads do. */
void sim_fail_own_nth(unsigned kinds, size_t n);
bool sim_stop_failing_own(void);

/* Has the next call of this kind run hook(context) first, on its own thread, so that a test can act in the
 * middle of a call of the library's. */
void sim_before_next(SimCall kind, void (*hook)(void *context), void *context);

/* Begins or ends the capture of a stream in a graph. Meanwhile any work, event or sync on it is a fault. */
void sim_set_capturing(Queue queue, bool capturing);

/* Calls so far, on all simulated devices. */
size_t sim_call_count(SimCall kind);

/* Copies, kernels and host calls that are queued and have not run. */
size_t sim_pending_work(void);

/* Bytes of a device that are allocated or mapped, and bytes of the host that are pinned. */
size_t sim_used_bytes(int dev_id);
size_t sim_pinned_bytes(void);

/* Streams that are made and not destroyed, and events, on all simulated devices. */
size_t sim_stream_count(void);
size_t sim_event_count(void);

/* ---- for the harness ---- */

/* Runs all queued work, drops quirks, captures, hooks and planned failures, and seeds the order of later
 * work. */
void sim_reset(uint64_t seed);

/* The first fault since the last call, or NULL. */
const char *sim_take_fault(void);

#endif
