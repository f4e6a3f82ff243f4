#include "buffer/buffer.h"

#include <sched.h>

#include "base/records.h"
#include "device/disk_view.h"

/* The record of a buffer in a foreign pool, and in one that spills. */
typedef struct {
    Buffer buffer;
    Loan loan;
} Borrowed;

typedef struct {
    Buffer buffer;
    Residence residence;
} Spillable;

static size_t record_bytes(const XMem *pool) {
    return pool->spill ? sizeof(Spillable) : pool_is_foreign(pool) ? sizeof(Borrowed) : sizeof(Buffer);
}

/* ---- the lock ---- */

void buffers_lock_both(const XMem *a, const XMem *b) {
    for (buffers_lock(a); a->lock != b->lock && !latch_try(&b->lock->latch); buffers_lock(a)) {
        latch_unlock(&a->lock->latch);
        const XMem *busy = b;
        b = a;
        a = busy;
    }
}

/* False if that has to wait until a capture has ended. The pool may be freed as soon as it has its block. */
static inline bool give_back(Buffer *buffer) {
    XMem *pool = buffer->pool;
    size_t bytes = record_bytes(pool);
    Stamp last_use = 0;
    fence_join(&buffer->reads, &buffer->writes);
    if (pool_is_foreign(pool)) {
        Loan loan = ((Borrowed *)buffer)->loan;
        if (!fence_outlast(NULL, &buffer->reads))
            return false;
        if (loan.deleter)
            loan.deleter(loan.payload);
    } else if (!buffer->block) {
        if (buffer->read_only && !fence_outlast(NULL, &buffer->reads))
            return false;
        if (buffer->read_only)
            disk_release(disk_at(buffer->address));
        pool->blockless_buffers--;
    } else if (fence_is_empty(&buffer->reads) || fence_collapse(&buffer->reads, &last_use)) {
        arena_give(pool->arena, &buffer->block, 1, last_use);
    } else {
        return false;
    }
    record_give(buffer, bytes);
    return true;
}

Buffer *_Atomic postponed_buffers;

static inline void give_all_back(Buffer *dead) {
    for (Buffer *next = NULL; dead; dead = next) {
        next = dead->next_dead;
        if (give_back(dead))
            continue;
        dead->next_dead = postponed_buffers;
        while (!atomic_compare_exchange_weak(&postponed_buffers, &dead->next_dead, dead)) {
        }
    }
}

void buffers_catch_up(void) {
    give_all_back(atomic_exchange(&postponed_buffers, NULL));
}

static Buffer *unlock_taking_dead(BufferLock *lock) {
    Buffer *dead = lock->dead;
    lock->dead = NULL;
    latch_unlock(&lock->latch);
    return dead;
}

void buffers_unlock_both(const XMem *a, const XMem *b) {
    Buffer *dead_of_b = b->lock != a->lock ? unlock_taking_dead(b->lock) : NULL;
    Buffer *dead_of_a = unlock_taking_dead(a->lock);
    if (postponed_buffers)
        buffers_catch_up();
    give_all_back(dead_of_a);
    if (dead_of_b)
        give_all_back(dead_of_b);
}

void buffers_yield(const XMem *pool) {
    buffers_unlock(pool);
    sched_yield();
    buffers_lock(pool);
}

uint64_t marks_new(size_t count) {
    static _Atomic uint64_t next = 1;
    return atomic_fetch_add(&next, count);
}

/* ---- life ---- */

/* Clearing the record as a whole would be slower. */
Buffer *buffer_new(XMem *pool, size_t bytes) {
    Buffer *buffer = record_take(record_bytes(pool));
    if (!buffer) {
        (void)fail_records();
        return NULL;
    }
    buffer->pool = pool;
    buffer->bytes = bytes;
    buffer->block = NULL;
    buffer->refs = buffer->holds = buffer->locks = buffer->version = buffer->writers = 0;
    buffer->read_only = buffer->stray_readers = false;
    buffer->mark = 0;
    buffer->residence = pool->spill ? &((Spillable *)buffer)->residence : NULL;
    if (buffer->residence)
        *buffer->residence = (Residence){.buffer = buffer};
    return buffer;
}

Buffer *buffer_borrow(XMem *foreign, void *memory, size_t bytes, Stamp written, Loan loan) {
    Buffer *buffer = buffer_new(foreign, bytes);
    if (!buffer)
        return NULL;
    ((Borrowed *)buffer)->loan = loan;
    buffer->read_only = loan.read_only;
    buffer_relocate(buffer, NULL, written);
    if (memory)
        buffer->address = memory;
    return buffer;
}

Buffer *buffer_in_file(XMem *pool, Disk *file, size_t position, size_t bytes) {
    ASSERT(pool->traits.on_disk);
    Buffer *buffer = buffer_new(pool, bytes);
    if (!buffer)
        return NULL;
    buffer_settle(buffer, NULL, 0);
    buffer->address = disk_address(file, position);
    buffer->read_only = true;
    disk_retain(file);
    return buffer;
}

void buffer_discard(Buffer *buffer) {
    record_give(buffer, record_bytes(buffer->pool));
}

void buffer_settle(Buffer *buffer, Block *block, Stamp written) {
    XMem *pool = buffer->pool;
    Residence *residence = buffer->residence;
    if (!block)
        pool->blockless_buffers++;
    else if (buffer_is_away(buffer))
        pool->blockless_buffers--;
    buffer_relocate(buffer, block, written);
    if (!residence)
        return;
    if (residence->state == UNSETTLED) {
        ring_init(&residence->link);
        pool->spill->largest = max_size(pool->spill->largest, pool_round(pool, buffer->bytes));
        residence->usage = history_new_usage(&pool->spill->history);
    }
    residence->arriving = residence->departing = 0;
    residence_update(residence);
    residence_list(residence, residence->state == AWAY ? &pool->spill->away : &pool->spill->staying);
}

static void enter_state(Residence *residence, ResidenceState state) {
    const Buffer *buffer = residence->buffer;
    Spill *spill = buffer->pool->spill;
    size_t room = pool_round(buffer->pool, buffer->bytes);
    ASSERT(buffer->pool->lock->latch.taken);
    spill->count[residence->state]--;
    spill->bytes[residence->state] -= room;
    residence->state = state;
    spill->count[state]++;
    spill->bytes[state] += room;
}

void buffer_bury(Buffer *buffer) { // NOLINT(misc-no-recursion): once for each tier
    Residence *residence = buffer->residence;
    ASSERT(buffer->refs == 0 && buffer->holds == 0 && buffer->locks == 0);
    if (residence) {
        history_note_death(&buffer->pool->spill->history, &residence->usage);
        forecast_forget(&buffer->pool->spill->forecast, &residence->usage);
        ring_remove(&residence->link);
        enter_state(residence, UNSETTLED);
        place_set(&residence->backing, (Place){0});
    }
    block_set_owner(buffer->block, NULL);
    buffer->next_dead = buffer->pool->lock->dead;
    buffer->pool->lock->dead = buffer;
}

void place_set(Place *place, Place to) {
    if (to.buffer)
        to.buffer->refs++;
    if (place->buffer)
        buffer_unref(place->buffer);
    *place = to;
}

void buffer_add_locks(Buffer *buffer, int change) {
    ASSERT(change >= 0 || buffer->locks >= (uint32_t)-change);
    buffer->locks += (uint32_t)change;
    if (buffer->residence && change > 0)
        buffer->residence->locker = pthread_self();
    if (buffer->residence)
        residence_update(buffer->residence);
}

/* ---- residence ---- */

void residence_update(Residence *residence) {
    const Buffer *buffer = residence->buffer;
    if (!buffer->block)
        enter_state(residence, buffer->bytes > 0 ? AWAY : UNBACKED);
    else
        enter_state(residence, buffer->locks > 0 ? LOCKED : residence->backing.buffer ? BACKED : UNBACKED);
}

void residence_set_backing(Residence *residence, Place backing, bool saved) {
    ASSERT(residence->state != AWAY || (backing.buffer && saved));
    place_set(&residence->backing, backing);
    residence->saved = saved;
    residence->departing = 0;
    residence_update(residence);
}

void residence_note_write(Residence *residence) {
    residence->saved = false;
    residence->departing = 0;
    residence->usage.written_pass = residence->buffer->pool->spill->history.pass;
    if (residence->backing.buffer && !buffer_is_private(residence->backing.buffer))
        residence_set_backing(residence, (Place){0}, false);
}

/* Its watcher gets the address of that data, in whichever tier has it. */
static void find_home(Residence *residence, Place data) {
    Place home = place_at_hand(data);
    Residence *host = home.buffer->residence;
    home.buffer->refs++;
    residence_leave_home(residence);
    residence->home = home;
    if (host) {
        residence->next_lodger = host->lodgers;
        host->lodgers = residence;
    } else {
        buffer_add_locks(home.buffer, 1);
    }
    residence->watcher->moved(residence->watcher, disk_view_of(place_address(home)), true);
}

void residence_tell_watchers(Residence *residence) {
    if (residence->watcher)
        find_home(residence, residence->backing);
    for (Residence *lodger = residence->lodgers, *next = NULL; lodger; lodger = next) {
        next = lodger->next_lodger;
        find_home(lodger, lodger->home);
    }
}

void residence_leave_home(Residence *residence) {
    Buffer *home = residence->home.buffer;
    if (!home)
        return;
    if (home->residence) {
        Residence **link = &home->residence->lodgers;
        while (*link != residence)
            link = &(*link)->next_lodger;
        *link = residence->next_lodger;
    } else {
        buffer_add_locks(home, -1);
    }
    place_set(&residence->home, (Place){0});
}

void residence_pin(Residence *residence) {
    residence->buffer->holds++;
    residence->pins++;
    residence_note_hold(residence);
}

void residence_unpin(Residence *residence) {
    residence->pins--;
    buffer_release((Hold){residence->buffer}, 0, 0);
}
