/* Making and ending pools, and the default ones. */
#include <stdlib.h>

#include "device/stopwatch.h"
#include "pool/defaults.h"
#include "spill/borrowers.h"
#include "spill/spill.h"

static XMem *_Atomic builtin_pools[MAX_DEVICES];
static XMem *_Atomic chosen_defaults[MAX_DEVICES];
static XMem *_Atomic foreign_pools[MAX_DEVICES];

/* For a pool without memory, which is in no registry. */
static void destroy(XMem *pool) {
    Spill *spill = pool->spill;
    if (pool->arena)
        arena_free(pool->arena);
    if (spill) {
        stopwatch_forget(&spill->stall_nanoseconds);
        history_free(&spill->history);
        forecast_free(&spill->forecast);
        spill->to->spilling_pools--;
        free(spill);
    }
    free(pool);
}

static XMem *new_record(Traits traits) {
    XMem *pool = aligned_alloc(_Alignof(XMem), sizeof *pool);
    if (pool)
        *pool = (XMem){.traits = traits, .lock = &pool->own_lock, .own_lock = {{LOCK_BUFFERS}}};
    else
        (void)fail_records();
    return pool;
}

static XStatus begin_spilling(XMem *pool, XMem *to) {
    Spill *spill = pool->spill = malloc(sizeof *spill);
    if (!spill)
        return fail_records();
    *spill = (Spill){pool, to, .history.pass = 1};
    ring_init(&spill->staying);
    ring_init(&spill->due);
    ring_init(&spill->leaving);
    ring_init(&spill->away);
    pool->lock = to->lock;
    to->spilling_pools++;
    return XM_OK;
}

static XMem *create(const Device *device, const XMemOptions *options, const Disk *disk) {
    XMem *pool = new_record((Traits){0});
    if (pool && (pool->arena = arena_new(device, options, disk))) {
        pool->traits = *arena_traits(pool->arena);
        if (!pool_options(pool)->spill_to || begin_spilling(pool, pool_options(pool)->spill_to) == XM_OK)
            return pool;
    }
    if (pool)
        destroy(pool);
    return NULL;
}

/* Puts a new pool into an empty entry, unless another thread was first. */
static bool install(XMem *_Atomic *entry, XMem *pool) {
    XMem *none = NULL;
    return atomic_compare_exchange_strong(entry, &none, pool);
}

static XMem *builtin_pool(const Device *device) {
    XMem *_Atomic *entry = &builtin_pools[device_index(device)];
    XMem *pool = *entry ? NULL : create(device, NULL, NULL);
    if (pool) {
        registry_add(pool);
        if (!install(entry, pool)) {
            registry_remove(pool);
            destroy(pool);
        }
    }
    return *entry;
}

XMem *pool_default(const Device *device) {
    XMem *chosen = chosen_defaults[device_index(device)];
    return chosen ? chosen : builtin_pool(device);
}

XMem *pool_foreign(const Device *device) {
    XMem *_Atomic *entry = &foreign_pools[device_index(device)];
    XMem *builtin = *entry ? NULL : builtin_pool(device);
    XMem *pool = builtin ? new_record((Traits){device, .step = 1, .seamless = device_is_host(device)}) : NULL;
    if (pool) {
        pool->lock = builtin->lock;
        if (!install(entry, pool))
            destroy(pool);
    }
    return *entry;
}

XMem *xm_pool(int dev_id) {
    const Device *device = device_find(dev_id);
    return REPORT_RESULT(device ? pool_default(device) : NULL);
}

XStatus xm_pool_set_default(XMem *pool) {
    if (!pool)
        return MISSING();
    TRY(REPORT(pool_check_addressable(pool)));
    chosen_defaults[device_index(pool_device(pool))] = pool;
    return XM_OK;
}

XStatus xm_pool_reset_default(int dev_id) {
    const Device *device = device_find(dev_id);
    if (!device)
        return REPORT(XM_ERR_DEVICE);
    chosen_defaults[device_index(device)] = NULL;
    return XM_OK;
}

XMem *xm_pool_new(int dev_id, const XMemOptions *options) {
    const Device *device = device_find(dev_id);
    XMem *pool = device ? create(device, options, NULL) : NULL;
    if (pool)
        registry_add(pool);
    return REPORT_RESULT(pool);
}

XMem *xm_pool_on_disk(const char *folder, const XMemOptions *options) {
    if (!folder)
        note_cause(XM_ERR_ARGUMENT, "the folder is NULL");
    Disk *disk = folder ? disk_create(folder) : NULL;
    XMem *pool = disk ? create(device_host(), options, disk) : NULL;
    if (pool)
        registry_add(pool);
    if (disk)
        disk_release(disk);
    return REPORT_RESULT(pool);
}

static XStatus check_unused(XMem *pool) {
    const Device *device = pool_device(pool);
    if (pool == builtin_pools[device_index(device)])
        return fail(XM_ERR_ARGUMENT, "the default pool of %s belongs to the library; xm_pool_trim empties it",
                    device_name(device).text);
    if (pool == chosen_defaults[device_index(device)])
        return fail(XM_ERR_IN_USE, "the pool is the default of %s: call xm_pool_reset_default first",
                    device_name(device).text);
    if (pool->result_threads > 0)
        return fail(XM_ERR_IN_USE, "a thread puts its results in the pool: call xm_pool_reset_results first");
    if (pool->spilling_pools > 0)
        return fail(XM_ERR_IN_USE, "another pool spills to it: free that one first");
    if (pool->scratch_stacks > 0)
        return fail(XM_ERR_IN_USE, "a scratch stack uses the pool: call xm_scratch_free first");
    while (borrower_has_left(pool)) {
    }
    buffers_catch_up();
    Counters counters = arena_counters(pool->arena);
    if (counters.live_blocks > 0)
        return fail(XM_ERR_IN_USE,
                    "%zu blocks of %zu bytes in all still live in the pool: xm_pool_report lists them",
                    counters.live_blocks, counters.live_bytes);
    if (pool->blockless_buffers > 0)
        return fail(XM_ERR_IN_USE,
                    "%zu tensors that have no elements or are spilled still live in the pool, with %zu bytes "
                    "spilled in all",
                    (size_t)pool->blockless_buffers, xm_pool_stat(pool, XM_SPILLED_BYTES));
    return XM_OK;
}

XStatus xm_pool_free(XMem *pool) {
    if (!pool)
        return MISSING();
    TRY(REPORT(check_unused(pool)));
    TRY(REPORT(pool_trim(pool)));
    TRY(REPORT(arena_check_returned(pool->arena)));
    registry_remove(pool);
    destroy(pool);
    return XM_OK;
}
