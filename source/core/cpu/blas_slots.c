#include "core/cpu/blas_slots.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cores.h"
#include "base/error.h"
#include "base/lock_order.h"
#include "base/size.h"
#include "base/thread.h"

/* OpenBLAS's table of buffers, which no header declares. It maps one when all are taken, and keeps it. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

/* A buffer on x86-64, which no other processor's much exceeds, and some slack. */
static const size_t BUFFER_BYTES = 130 * MIB;

enum { MOST_SLOTS = 64 };

/* Whoever has to wait locks the turnstile, so that later callers cannot keep the slots taken for ever. */
static struct {
    pthread_mutex_t turnstile;
    atomic_bool is_locked;
    atomic_uint count, taken;
} slots = {PTHREAD_MUTEX_INITIALIZER};

bool addresses_are_free(size_t bytes) {
    void *probe =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

static void lock_turnstile(void) {
    pthread_mutex_lock(&slots.turnstile);
    slots.is_locked = true;
}

static void unlock_turnstile(void) {
    slots.is_locked = false;
    pthread_mutex_unlock(&slots.turnstile);
}

/* With the turnstile locked. */
static void wait_until_at_most(unsigned wanted) {
    for (unsigned taken; (taken = slots.taken) > wanted;)
        sleep_while(&slots.taken, taken, NULL);
}

/* ---- adding slots ---- */

/* The table has two buffers for each thread that OpenBLAS was built for, and its own threads take up to half.
 * The serial build names no number, and does not lock the table. */
static size_t most_slots(void) {
    static size_t most;
    if (most == 0) {
        const char *threads = strstr(openblas_get_config(), "MAX_THREADS=");
        most = threads ? clamp_size(strtoul(strchr(threads, '=') + 1, NULL, 10), 1, MOST_SLOTS) : 1;
    }
    return most;
}

/* Only the first is needed. The others may take a fifth of the addresses that are left. */
static bool has_room_for_slot(size_t slot) {
    return addresses_are_free((1 + 4 * slot) * BUFFER_BYTES);
}

/* OpenBLAS's own threads take their buffers some time after it loads, and again after a fork. Any that they
 * have yet to take would be counted as a slot's. */
static void wake_own_threads(void) {
    static float zeros[1 << 14]; /* enough for all to get a share */
    if (openblas_get_parallel() == OPENBLAS_THREAD)
        cblas_saxpy(COUNT_OF(zeros), 1, zeros, 1, zeros, 1);
}

/* With the turnstile locked. Holding that many buffers at once makes OpenBLAS map them while they are known
 * to fit.
 */
static void add_slots(size_t wanted) {
    wanted = min_size(wanted, most_slots());
    if (wanted <= slots.count || !has_room_for_slot(slots.count))
        return;
    wait_until_at_most(0);
    wake_own_threads();
    void *buffers[MOST_SLOTS];
    unsigned held = 0;
    while (held < wanted && (held < slots.count || has_room_for_slot(held)))
        buffers[held++] = blas_memory_alloc(0);
    slots.count = held;
    while (held > 0)
        blas_memory_free(buffers[--held]);
}

XStatus blas_slots_prepare(void) {
    if (slots.count > 0)
        return XM_OK;
    lock_turnstile();
    add_slots(1);
    unlock_turnstile();
    if (slots.count == 0)
        return fail(XM_ERR_NO_MEMORY, "the system refuses the %zu bytes that OpenBLAS needs for a buffer",
                    BUFFER_BYTES);
    return XM_OK;
}

/* ---- taking them ---- */

/* It counts itself before it looks at the turnstile, so whoever locks that either stops it or waits for it.
 */
void blas_slot_acquire(void) {
    if (slots.taken++ < slots.count && !slots.is_locked)
        return;
    blas_slot_release();
    lock_turnstile();
    if (slots.taken >= slots.count)
        add_slots(max_size(2 * (size_t)slots.count, cores_thread_count()));
    while (slots.taken++ >= slots.count) {
        slots.taken--;
        wait_until_at_most(slots.count - 1);
    }
    unlock_turnstile();
}

void blas_slot_release(void) {
    slots.taken--;
    if (slots.is_locked)
        wake_sleepers(&slots.taken, 1);
}

static void drain_slots(void) {
    lock_turnstile();
    wait_until_at_most(0);
}

static void reset_in_child(void) {
    slots.taken = 0;
    unlock_turnstile();
}

/* OpenBLAS's constructor, which does its work once. In a static program it would run after the library's. */
__attribute__((weak)) void gotoblas_init(void);

__attribute__((constructor(FORK_PRIORITY(LOCK_BLAS) - 1))) static void start_openblas(void) {
    if (gotoblas_init)
        gotoblas_init();
}

/* OpenBLAS has registered its handler before this one, so it stops its threads after the wait. */
AT_FORK(LOCK_BLAS, drain_slots, unlock_turnstile, reset_in_child)
