/* What the parts of the simulated device share. One mutex guards it all: the back end's functions take it,
 * and everything else here is called with it held. */
#ifndef XMEM_TEST_SIM_MACHINE_H
#define XMEM_TEST_SIM_MACHINE_H

#include "base/error.h"
#include "test/harness.h"
#include "test/sim/sim.h"

#define SIM_PAGE (2 * MIB)
#define SIM_CAPACITY (6 * GIB)

static inline bool bytes_overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

/* ---- machine.c: the mutex, faults and planned failures ---- */

void machine_lock(void);
void machine_unlock(void);

/* Lets go of the mutex until the next machine_wake. */
void machine_sleep(void);
void machine_wake(void);

/* Counts a call and takes the mutex, or fails without it if that call is the one planned to. */
XStatus machine_enter(SimCall kind);

/* Lets go of the mutex and passes the status on. */
XStatus machine_leave(XStatus status);

/* Records a misuse of the device, which fails the test, and notes it as the cause of XM_ERR_DEVICE. */
XStatus machine_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));

const SimQuirks *machine_quirks(void);

/* ---- memory.c: which addresses are the device's, and which are pinned ---- */

XStatus sim_allocate(const Device *device, size_t bytes, void **memory);
XStatus sim_allocate_managed(const Device *device, size_t bytes, void **memory);
void sim_release(const Device *device, void *memory, size_t bytes);
void *sim_reserve(const Device *device, size_t bytes);
void sim_unreserve(const Device *device, void *start, size_t bytes);
XStatus sim_map(const Device *device, void *pages, size_t bytes, size_t page);
void sim_unmap(const Device *device, void *pages, size_t bytes, size_t page);
XStatus sim_pin(const Device *device, void *memory, size_t bytes);
void sim_unpin(const Device *device, void *memory);

/* Where the bytes really are; NULL unless all are mapped, in one allocation or range of this device. */
char *memory_shadow(const Device *device, const void *address, size_t bytes);

typedef enum { HOST_PAGEABLE, HOST_PINNED, HOST_MISMATCHED } HostMemory;

/* HOST_MISMATCHED is for bytes that lie on a device, or only partly in one registration. */
HostMemory memory_classify(const void *address, size_t bytes);

/* ---- queue.c: streams and events ---- */

XStatus sim_stream_create(const Device *device, void **handle);
void sim_stream_destroy(Queue queue);
XStatus sim_stream_sync(Queue queue);
bool sim_is_capturing(Queue queue);
XStatus sim_device_sync(const Device *device);
XStatus sim_call(Queue queue, void (*function)(void *argument), void *argument);
XStatus sim_event_create(const Device *device, void **handle);
XStatus sim_event_record(Queue queue, void *event);
XStatus sim_event_wait(Queue queue, void *event);
XStatus sim_event_sync(const Device *device, void *event);
bool sim_event_passed(const Device *device, void *event);

/* Work for the device itself. The queue owns `argument`, which comes from uncounted_alloc. */
typedef struct {
    void (*run)(void *argument);
    void *argument;
    const Piece *pieces; /* the memory that it will touch, as far as that is known */
    size_t piece_count;
} Task;

XStatus queue_add(Queue queue, Task task);

/* Runs what is queued so far on one stream, or on all of a device's, or with NULL on all devices'. */
void queue_drain(Queue queue);
void queue_drain_device(const Device *device);

/* Whether work that has not run is known to touch any of these bytes. */
bool queue_touches(const void *address, size_t bytes);

/* Seeds the order of work, ends all captures, and forgets who has asked about events. */
void queue_restart(uint64_t seed);

#endif
