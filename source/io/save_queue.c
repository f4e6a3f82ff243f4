#include "io/save_queue.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/lock_order.h"
#include "base/thread.h"
#include "io/message.h"
#include "io/save_staging.h"
#include "spill/borrowers.h"

/* Together, the saves in the background keep about twice the bytes of the largest, or this many. */
#define FEW_BYTES (64 * MIB)
enum { MOST_SAVES = 64 }; /* each has its folder open */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Ring unfinished = {&unfinished, &unfinished}; /* in the order of their turns */
static Ring failed = {&failed, &failed};             /* that nobody has been told of */
static bool has_writer, is_exiting;
static atomic_uint departures; /* from `unfinished` */

static void lock_queue(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_queue(void) {
    pthread_mutex_unlock(&lock);
}

static bool is_submitted(const XSave *save) {
    return save->state == SAVE_QUEUED || save->state == SAVE_WRITING;
}

/* Asks under the lock, and between two tries waits for a departure, or until the meter is due again. */
static bool holds_soon(bool (*condition)(void *subject), void *subject) {
    lock_queue();
    unsigned seen = departures;
    bool holds = condition(subject);
    unlock_queue();
    if (!holds)
        sleep_while(&departures, seen, &(struct timespec){.tv_nsec = 50000000});
    return holds;
}

static XStatus await(bool (*condition)(void *save), XSave *save, Meter *meter) {
    while (!holds_soon(condition, save))
        TRY(meter_advance(meter, 0));
    return XM_OK;
}

/* ---- turns ---- */

/* Locked. A save that a callback makes cannot wait for the one that it interrupts, nor can the exit wait for
 * a thread that may have been cut off. */
static bool has_turn(void *subject) {
    const XSave *save = subject;
    RING_FOR_EACH(const XSave, earlier, &unfinished) {
        if (earlier->state == SAVE_STAGING || !same_target(&earlier->target, &save->target))
            continue;
        bool blocks = earlier->state == SAVE_BLOCKING;
        if (blocks && save->state == SAVE_BLOCKING && pthread_equal(earlier->caller, save->caller))
            return true;
        if (!(blocks && is_exiting))
            return earlier == save;
    }
    return true;
}

/* Locked. */
static XSave *next_to_write(void) {
    RING_FOR_EACH(XSave, save, &unfinished) {
        if (save->state == SAVE_QUEUED && has_turn(save))
            return save;
    }
    return NULL;
}

/* ---- the end of a save ---- */

static void print_failure(const XSave *save) {
    (void)fprintf(stderr, "xmem: a save in the background has failed: %s\n", save->outcome.text);
}

static void discard(XSave *save) {
    free((void *)save->pools);
    free(save);
}

/* Its memory is back before anyone hears that it is done. */
static void finish(XSave *save, XStatus status) {
    Cause outcome = status == XM_OK ? (Cause){XM_OK} : *noted_cause();
    draft_free(&save->draft);
    staging_trim_plain();
    target_close(&save->target);
    lock_queue();
    bool is_detached = save->is_detached;
    save->outcome = outcome;
    save->state = SAVE_DONE;
    ring_remove(&save->link);
    if (status != XM_OK && is_detached)
        print_failure(save); /* before the exit can go on */
    else if (status != XM_OK)
        ring_append(&failed, &save->link);
    departures++;
    unlock_queue();
    wake_sleepers(&departures, INT_MAX);
    if (is_detached)
        discard(save);
}

/* ---- the writer ---- */

static bool note_progress(void *payload, size_t done, size_t total) {
    XSave *save = payload;
    (void)total;
    save->written = done;
    return !save->must_stop;
}

static XStatus write_draft(Output *output, const void *draft) {
    return draft_write(draft, output);
}

static XSave *take_next(void) {
    lock_queue();
    XSave *save = next_to_write();
    if (save)
        save->state = SAVE_WRITING;
    has_writer = save != NULL;
    unlock_queue();
    return save;
}

static void *write_all(void *unused) {
    for (XSave *save; (save = take_next());)
        finish(save, replace_file(&save->target, write_draft, &save->draft,
                                  &(Meter){note_progress, save, save->draft.bytes}));
    return unused;
}

/* Follows whatever may have given a queued save its turn. Without a thread, the caller writes. */
static void dispatch(void) {
    lock_queue();
    bool starts = !has_writer && next_to_write();
    has_writer |= starts;
    unlock_queue();
    if (starts && thread_start("xmem save", write_all, NULL) != 0) {
        Cause cause = *noted_cause();
        write_all(NULL);
        adopt_cause(&cause);
    }
}

/* ---- the exit, and forks ---- */

static atomic_bool watches_exit[2]; /* without GPUs, and with them */

static bool is_idle(void *unused) {
    (void)unused;
    RING_FOR_EACH(const XSave, save, &unfinished) {
        if (is_submitted(save))
            return false;
    }
    return true;
}

static void finish_all(void) {
    watches_exit[false] = watches_exit[true] = false; /* a later handler may save again */
    lock_queue();
    is_exiting = true;
    unlock_queue();
    dispatch();
    while (!holds_soon(is_idle, NULL)) {
    }
}

/* Handlers run in reverse order, so one is added behind that of the GPUs' runtime. */
static bool watch_exit(bool needs_gpus) {
    if (!watches_exit[needs_gpus] && atexit(finish_all) != 0)
        return false;
    watches_exit[needs_gpus] = true;
    return true;
}

/* A destructor runs after the program's atexit handlers, which may still end saves. */
__attribute__((destructor)) static void print_unheard_failures(void) {
    lock_queue();
    RING_FOR_EACH(const XSave, save, &failed) {
        print_failure(save);
    }
    unlock_queue();
}

/* Their drafts stay, since the writer may have been freeing one. */
static void leave_to_parent(void) {
    while (!ring_is_empty(&unfinished)) {
        XSave *save = (XSave *)unfinished.newer;
        ring_remove(&save->link);
        save->state = SAVE_DONE;
        save->outcome = (Cause){XM_ERR_IN_USE, "the save has stayed with the parent of this forked process"};
    }
    while (!ring_is_empty(&failed))
        ring_remove(failed.newer);
    has_writer = false;
    unlock_queue();
}

AT_FORK(LOCK_LEAF, lock_queue, unlock_queue, leave_to_parent)

/* ---- pools that want their room back ---- */

/* Locked. */
static bool is_left_alone(void *pool) {
    RING_FOR_EACH(const XSave, save, &unfinished) {
        for (size_t i = 0; is_submitted(save) && i < save->draft.source_count; i++)
            for (const XMem *tier = save->pools[i]; tier; tier = tier->spill ? tier->spill->to : NULL)
                if (tier == pool)
                    return false;
    }
    return true;
}

static bool await_departure_from(const XMem *pool) {
    static _Thread_local unsigned seen;
    while (departures == seen && !holds_soon(is_left_alone, (void *)pool)) {
    }
    unsigned before = seen;
    return (seen = departures) != before;
}

/* ---- a save that blocks ---- */

XStatus turn_await(XSave *save, Meter *meter) {
    save->state = SAVE_BLOCKING;
    save->caller = pthread_self();
    lock_queue();
    ring_append(&unfinished, &save->link);
    unlock_queue();
    return await(has_turn, save, meter);
}

void turn_pass(XSave *save) {
    lock_queue();
    ring_remove(&save->link);
    departures++;
    unlock_queue();
    wake_sleepers(&departures, INT_MAX);
    dispatch();
}

/* ---- a save in the background ---- */

/* Locked. */
static bool try_admitting(void *subject) {
    XSave *save = subject;
    size_t count = 1;
    size_t bytes = save->draft.bytes;
    size_t largest = bytes;
    RING_FOR_EACH(const XSave, other, &unfinished) {
        if (other->state != SAVE_BLOCKING) {
            count++;
            bytes += other->draft.bytes;
            largest = max_size(largest, other->draft.bytes);
        }
    }
    if (count > MOST_SAVES || (bytes > FEW_BYTES && bytes - largest > largest + largest / 16))
        return false;
    save->state = SAVE_STAGING;
    ring_append(&unfinished, &save->link);
    return true;
}

XStatus queue_admit(XSave *save, Meter *meter) {
    save->pools = (const XMem **)calloc(save->draft.source_count + 1, sizeof(XMem *));
    return save->pools ? await(try_admitting, save, meter) : fail_records();
}

void queue_submit(XSave *save, bool needs_gpus) {
    for (size_t i = 0; i < save->draft.source_count; i++)
        save->pools[i] = save->draft.sources[i] ? tensor_place(save->draft.sources[i]) : NULL;
    await_borrower = await_departure_from;
    lock_queue();
    save->state = SAVE_QUEUED;
    ring_remove(&save->link);
    ring_append(&unfinished, &save->link);
    unlock_queue();
    dispatch();
    if (!watch_exit(needs_gpus))
        (void)queue_await(save, &(Meter){0});
}

void queue_finish(XSave *save, XStatus status) {
    finish(save, status);
    (void)adopt_cause(&save->outcome);
}

static bool is_done(void *save) {
    return ((const XSave *)save)->state == SAVE_DONE;
}

bool queue_has_done(const XSave *save) {
    lock_queue();
    bool has_done = save->state == SAVE_DONE;
    unlock_queue();
    return has_done;
}

/* One whose turn has not come ends here, with the noted cause. */
static void stop(XSave *save) {
    save->must_stop = true;
    lock_queue();
    bool was_queued = save->state == SAVE_QUEUED;
    if (was_queued)
        save->state = SAVE_WRITING;
    unlock_queue();
    if (was_queued) {
        finish(save, in_file(save->target.path, XM_ERR_STOPPED));
        dispatch();
    }
}

XStatus queue_await(XSave *save, Meter *meter) {
    while (!holds_soon(is_done, save))
        if (!save->must_stop && meter_advance(meter, save->written - meter->done) != XM_OK)
            stop(save);
    if (save->outcome.status != XM_OK)
        return adopt_cause(&save->outcome);
    if (!save->must_stop && meter->done < meter->total)
        (void)meter_advance(meter, meter->total - meter->done);
    return XM_OK;
}

static void let_go(XSave *save, bool is_heard) {
    lock_queue();
    bool has_done = save->state == SAVE_DONE;
    bool is_unheard = has_done && !is_heard && !ring_is_empty(&save->link);
    if (has_done)
        ring_remove(&save->link);
    save->is_detached = true;
    unlock_queue();
    if (is_unheard)
        print_failure(save);
    if (has_done)
        discard(save);
}

void queue_forget(XSave *save) {
    let_go(save, true);
}

void queue_detach(XSave *save) {
    let_go(save, false);
}
