#include "core/cpu/seats.h"

#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/cores.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/size.h"
#include "base/thread.h"

/* OpenBLAS's table of buffers, which no header declares. It maps one when all are taken, and keeps it. */
void *blas_memory_alloc(int position);
void blas_memory_free(void *buffer);

/* A buffer on x86-64, which no other processor's much exceeds, and some slack. */
static const size_t BUFFER_BYTES = 130 * MIB;

enum { MOST_SEATS = 64 };

/* Whoever has to wait shuts the door, so that newcomers cannot keep the seats taken for ever. */
static struct {
    pthread_mutex_t door;
    atomic_bool is_shut;
    atomic_uint count, taken;
} seats = {PTHREAD_MUTEX_INITIALIZER};

bool addresses_are_free(size_t bytes) {
    void *probe =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

static void shut_door(void) {
    pthread_mutex_lock(&seats.door);
    seats.is_shut = true;
}

static void open_door(void) {
    seats.is_shut = false;
    pthread_mutex_unlock(&seats.door);
}

/* With the door shut. */
static void wait_until_at_most(unsigned wanted) {
    for (unsigned taken; (taken = seats.taken) > wanted;)
        sleep_while(&seats.taken, taken, NULL);
}

/* ---- adding seats ---- */

/* The table has two buffers for each thread that OpenBLAS was built for, and its own threads take up to half.
 * The serial build names no number, and does not lock the table. */
static size_t most_seats(void) {
    static size_t most;
    if (most == 0) {
        const char *threads = strstr(openblas_get_config(), "MAX_THREADS=");
        most = threads ? clamp_size(strtoul(strchr(threads, '=') + 1, NULL, 10), 1, MOST_SEATS) : 1;
    }
    return most;
}

/* Only the first is needed. The others may take a fifth of the addresses that are left. */
static bool has_room_for_seat(size_t seat) {
    return addresses_are_free((1 + 4 * seat) * BUFFER_BYTES);
}

/* OpenBLAS's own threads take their buffers some time after it loads, and again after a fork. Any that they
 * have yet to take would be counted as a seat's. */
static void rouse_own_threads(void) {
    static float zeros[1 << 14]; /* enough for all to get a share */
    if (openblas_get_parallel() == OPENBLAS_THREAD)
        cblas_saxpy(COUNT_OF(zeros), 1, zeros, 1, zeros, 1);
}

/* With the door shut. Holding that many buffers at once makes OpenBLAS map them while they are known to fit.
 */
static void add_seats(size_t wanted) {
    wanted = min_size(wanted, most_seats());
    if (wanted <= seats.count || !has_room_for_seat(seats.count))
        return;
    wait_until_at_most(0);
    rouse_own_threads();
    void *buffers[MOST_SEATS];
    unsigned held = 0;
    while (held < wanted && (held < seats.count || has_room_for_seat(held)))
        buffers[held++] = blas_memory_alloc(0);
    seats.count = held;
    while (held > 0)
        blas_memory_free(buffers[--held]);
}

XStatus seats_prepare(void) {
    if (seats.count > 0)
        return XM_OK;
    shut_door();
    add_seats(1);
    open_door();
    if (seats.count == 0)
        return fail(XM_ERR_NO_MEMORY, "the system refuses the %zu bytes that OpenBLAS needs for a buffer",
                    BUFFER_BYTES);
    return XM_OK;
}

/* ---- taking them ---- */

/* It counts itself before it looks at the door, so whoever shuts that either stops it or waits for it. */
void seat_take(void) {
    if (seats.taken++ < seats.count && !seats.is_shut)
        return;
    seat_give();
    shut_door();
    if (seats.taken >= seats.count)
        add_seats(max_size(2 * (size_t)seats.count, cores_thread_count()));
    while (seats.taken++ >= seats.count) {
        seats.taken--;
        wait_until_at_most(seats.count - 1);
    }
    open_door();
}

void seat_give(void) {
    seats.taken--;
    if (seats.is_shut)
        wake_sleepers(&seats.taken, 1);
}

static void empty_seats(void) {
    shut_door();
    wait_until_at_most(0);
}

static void forget_newcomers(void) {
    seats.taken = 0;
    open_door();
}

/* OpenBLAS has registered its handler before this one, so it stops its threads after the wait. */
AT_FORK(FORK_BLAS, empty_seats, open_door, forget_newcomers)
