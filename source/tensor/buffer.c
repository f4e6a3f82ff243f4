#include "tensor/buffer.h"

#include <sched.h>
#include <stdlib.h>

#include "base/fork.h"
#include "base/latch.h"
#include "base/records.h"
#include "tensor/spill/spill.h"

static struct {
    Latch lock;
    Buffer *dead;
    uint64_t mark;
} ledger;

/* A buffer in a foreign pool. */
typedef struct {
    Buffer buffer;
    Loan loan;
} Borrowed;

/* False if that has to wait until a capture has ended. */
static bool give_back(Buffer *buffer) {
    fence_join(&buffer->reads, &buffer->writes);
    if (pool_traits(buffer->pool)->foreign) {
        Loan loan = ((Borrowed *)buffer)->loan;
        if (!fence_outlast(NULL, &buffer->reads))
            return false;
        if (loan.deleter)
            loan.deleter(loan.payload);
        return true;
    }
    Stamp last_use = 0;
    if (!fence_is_empty(&buffer->reads) && !fence_collapse(&buffer->reads, &last_use))
        return false;
    pool_give(buffer->pool, &buffer->block, 1, last_use);
    return true;
}

void ledger_lock(void) {
    latch_lock(&ledger.lock);
}

void ledger_unlock(void) {
    Buffer *dead = ledger.dead;
    ledger.dead = NULL;
    latch_unlock(&ledger.lock);
    for (Buffer *next = NULL; dead; dead = next) {
        next = dead->next_dead;
        size_t bytes = pool_traits(dead->pool)->foreign ? sizeof(Borrowed) : sizeof(Buffer);
        if (give_back(dead)) {
            record_give(dead, bytes);
            continue;
        }
        ledger_lock();
        buffer_bury(dead);
        latch_unlock(&ledger.lock);
    }
}

static void end_holds(XMem *pool, void *unused) {
    (void)unused;
    BlockReport *blocks = NULL;
    size_t count = 0;
    (void)pool_list_blocks(pool, &blocks, &count);
    for (size_t i = 0; i < count; i++) {
        Buffer *buffer = blocks[i].owner;
        if (buffer && buffer->holds > 0) {
            buffer->holds = buffer->writers = 0;
            buffer->forsaken = false;
        }
    }
    free(blocks);
    if (pool_traits(pool)->spill)
        spill_forget_other_threads(pool);
}

/* The calls that other threads were making will never end in the child. */
static void forget_other_threads(void) {
    pools_visit(end_holds, NULL);
    ledger.lock.sleepers = 0;
    ledger_unlock();
}

AT_FORK(FORK_LEDGER, ledger_lock, ledger_unlock, forget_other_threads)

void ledger_yield(void) {
    ledger_unlock();
    sched_yield();
    ledger_lock();
}

uint64_t ledger_new_marks(size_t count) {
    ledger.mark += count;
    return ledger.mark - count + 1;
}

static void begin_record(Buffer *record) {
    record->refs = 1;
    record->locks = record->version = record->writers = 0;
    record->forsaken = record->read_only = false;
    record->residence = NULL;
    record->mark = 0;
}

Buffer *buffer_new_record(const XMem *pool) {
    Buffer *record = record_take(sizeof *record);
    if (record)
        begin_record(record);
    if (record && (!pool_traits(pool)->spill || spill_prepare(record)))
        return record;
    if (record)
        buffer_discard_record(record);
    (void)fail_records();
    return NULL;
}

void buffer_discard_record(Buffer *record) {
    if (record->residence)
        spill_dismiss(record);
    record_give(record, sizeof *record);
}

XStatus buffer_new(XMem *pool, const Request *request, Buffer **buffer) {
    Buffer *record = buffer_new_record(pool);
    if (!record)
        return XM_ERR_NO_MEMORY;
    Block *block = NULL;
    Stamp earlier = 0;
    XStatus status = pool_take(pool, request, &block, &earlier);
    if (status != XM_OK) {
        buffer_discard_record(record);
        return status;
    }
    buffer_settle(record, pool, block, request->bytes, earlier);
    *buffer = record;
    return XM_OK;
}

XStatus buffer_borrow(const Device *device, void *memory, size_t bytes, Stamp written, Loan loan,
                      Buffer **buffer) {
    XMem *pool = pool_foreign(device);
    if (!pool)
        return noted_cause()->status;
    Borrowed *borrowed = record_take(sizeof *borrowed);
    if (!borrowed)
        return fail_records();
    borrowed->loan = loan;
    *buffer = &borrowed->buffer;
    begin_record(*buffer);
    (*buffer)->read_only = loan.read_only;
    buffer_settle(*buffer, pool, NULL, bytes, written);
    if (memory)
        (*buffer)->address = memory;
    return XM_OK;
}

static bool owns(const void *owner, const Block *block) {
    const Buffer *buffer = owner;
    return buffer->refs > 0 && buffer->block == block;
}

static bool lets_move(const void *owner, Fence *pending) {
    const Buffer *buffer = owner;
    if (buffer->holds > (buffer->residence ? buffer->residence->pins : 0) || buffer->locks > 0)
        return false;
    fence_join(pending, &buffer->writes);
    fence_join(pending, &buffer->reads);
    return true;
}

static void follow(void *owner, Stamp done) {
    Buffer *buffer = owner;
    buffer_relocate(buffer, buffer->block, done);
    buffer->version++;
}

__attribute__((constructor)) static void let_pools_compact(void) {
    static const Owners buffers = {ledger_lock, ledger_unlock, owns, lets_move, follow};
    pools_set_owners(&buffers);
}

void buffer_bury(Buffer *buffer) {
    if (buffer->residence)
        spill_dismiss(buffer);
    buffer->next_dead = ledger.dead;
    ledger.dead = buffer;
}
