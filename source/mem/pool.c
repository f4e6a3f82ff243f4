/* Making and ending pools, the default ones, and what a pool tells of itself. */
#include <stdlib.h>

#include "mem/instrument.h"
#include "mem/options.h"

static XMem *_Atomic builtin_pools[MAX_DEVICES];
static XMem *_Atomic chosen_defaults[MAX_DEVICES];
static XMem *_Atomic foreign_pools[MAX_DEVICES];

/* For a pool without memory, which is in no registry. */
static void destroy(XMem *pool) {
    /* A sanitizer is also told of the step after the last block, which may lie past the last page. */
    size_t watched = pool->pages.used_pages * pool->pages.page + pool->traits.step;
    instrument_forget(pool, pool->pages.base, min_size(watched, pool->pages.bytes));
    instrument_end(pool);
    evicting_end(pool);
    pages_unreserve(&pool->pages);
    block_index_destroy(&pool->raw);
    heap_destroy(&pool->heap);
    if (pool->annex)
        heap_destroy(pool->annex);
    free(pool->annex);
    free(pool->ranges);
    free(pool);
}

static XMem *new_record(const Device *device) {
    XMem *pool = calloc(1, sizeof *pool);
    if (!pool) {
        (void)fail_records();
        return NULL;
    }
    pool->traits.device = device;
    return pool;
}

static void set_traits(XMem *pool) {
    const XMemOptions *options = &pool->options;
    PoolTraits *traits = &pool->traits;
    /* The library's own segments on the host never touch, so blocks that do lie in one. */
    bool own_segments = !options->source && !options->placement && options->kind != XM_MANAGED;
    traits->seamless = pool->pages.base || (device_is_host(traits->device) && own_segments);
    traits->debug = options->debug;
    traits->joins = traits->seamless && !pool->instruments;
    traits->padding_mask = options->placement || instrument_minds_padding(pool) ? 0 : traits->step - 1;
    traits->hears_locks = options->placement && (pool->allocator.lock || pool->allocator.unlock);
}

static XStatus start(XMem *pool, const XMemOptions *given) {
    const Device *device = pool->traits.device;
    XMemOptions *options = &pool->options;
    TRY(options_read(device, given, options, &pool->allocator));
    options->source = options->source ? &pool->allocator : NULL;
    options->placement = options->placement ? &pool->allocator : NULL;
    pool->traits.step = options->step;
    pool->traits.pinned = options->kind == XM_PINNED;
    pool->limit = options->limit ? min_size(options->limit, device->capacity) : device->capacity;
    TRY(instrument_begin(pool));
    TRY(paging_begin(pool));
    TRY(evicting_begin(pool));
    set_traits(pool);
    XStatus status =
        pool->allocator.start ? pool->allocator.start(pool->allocator.payload, device->id) : XM_OK;
    return status == XM_OK ? XM_OK : fail(status, "the allocator's start gave %s", xm_status_name(status));
}

static XMem *create(const Device *device, const XMemOptions *options) {
    XMem *pool = new_record(device);
    if (!pool || start(pool, options) == XM_OK)
        return pool;
    destroy(pool);
    return NULL;
}

/* Puts a new pool into an empty entry, unless another thread was first. */
static bool install(XMem *_Atomic *entry, XMem *pool) {
    XMem *none = NULL;
    if (atomic_compare_exchange_strong(entry, &none, pool))
        return true;
    destroy(pool);
    return false;
}

static XMem *builtin_pool(const Device *device) {
    XMem *_Atomic *entry = &builtin_pools[device_index(device)];
    XMem *pool = *entry ? NULL : create(device, NULL);
    if (pool && install(entry, pool))
        registry_add(pool);
    return *entry;
}

XMem *pool_default(const Device *device) {
    XMem *chosen = chosen_defaults[device_index(device)];
    return chosen ? chosen : builtin_pool(device);
}

XMem *pool_foreign(const Device *device) {
    XMem *_Atomic *entry = &foreign_pools[device_index(device)];
    XMem *pool = *entry || !builtin_pool(device) ? NULL : new_record(device);
    if (pool) {
        pool->traits = (PoolTraits){device, .step = 1, .seamless = device_is_host(device), .foreign = true};
        install(entry, pool);
    }
    return *entry;
}

const XMemOptions *pool_options(const XMem *pool) {
    return &pool->options;
}

size_t pool_group_bytes(const XMem *pool) {
    return pool->options.spill_to ? min_size(pool->limit / 32, 64 * MIB) : SIZE_MAX;
}

size_t pool_limit(const XMem *pool) {
    return pool->limit;
}

bool pool_has_pages(const XMem *pool) {
    return pool->pages.base != NULL;
}

XMem *xm_pool(int dev_id) {
    const Device *device = device_find(dev_id);
    return REPORT_RESULT(device ? pool_default(device) : NULL);
}

XStatus xm_pool_set_default(XMem *pool) {
    if (!pool)
        return MISSING();
    chosen_defaults[device_index(pool->traits.device)] = pool;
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
    XMem *pool = device ? create(device, options) : NULL;
    if (pool)
        registry_add(pool);
    return REPORT_RESULT(pool);
}

static XStatus check_unused(XMem *pool) {
    const Device *device = pool->traits.device;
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
    latch_lock(&pool->lock);
    size_t blocks = pool->live_blocks;
    size_t bytes = pool->live_bytes;
    size_t blockless = pool->empty_blocks;
    latch_unlock(&pool->lock);
    if (blocks > 0)
        return fail(XM_ERR_IN_USE,
                    "%zu blocks of %zu bytes in all still live in the pool: xm_pool_report lists them",
                    blocks, bytes);
    if (blockless > 0)
        return fail(XM_ERR_IN_USE,
                    "%zu tensors that have no elements or are spilled still live in the pool, with %zu bytes "
                    "spilled in all",
                    blockless, evicting_counter(pool, XM_SPILLED_BYTES));
    return XM_OK;
}

/* For a pool that has been trimmed. A block no longer counts as live while another thread hands it back. */
static XStatus check_all_returned(XMem *pool) {
    latch_lock(&pool->lock);
    user_await_calls(pool);
    bool kept = pool->options.placement && pool->reserved_bytes > 0;
    latch_unlock(&pool->lock);
    if (kept)
        return fail(XM_ERR_IN_USE,
                    "its blocks cannot go back to the allocator while a stream is being captured");
    return XM_OK;
}

XStatus xm_pool_free(XMem *pool) {
    if (!pool)
        return MISSING();
    owners_catch_up();
    TRY(REPORT(check_unused(pool)));
    TRY(REPORT(pool_trim(pool)));
    TRY(REPORT(check_all_returned(pool)));
    registry_remove(pool);
    if (pool->allocator.shutdown)
        pool->allocator.shutdown(pool->allocator.payload);
    destroy(pool);
    return XM_OK;
}

size_t xm_pool_stat(const XMem *pool, XMemStat which) {
    if (!pool) {
        (void)MISSING();
        return 0;
    }
    const size_t *const counters[] = {
        [XM_LIVE_BYTES] = &pool->live_bytes,
        [XM_LIVE_BLOCKS] = &pool->live_blocks,
        [XM_RESERVED_BYTES] = &pool->reserved_bytes,
        [XM_PEAK_LIVE_BYTES] = &pool->peak_live_bytes,
        [XM_PEAK_RESERVED_BYTES] = &pool->peak_reserved_bytes,
        [XM_SYSTEM_CALLS] = &pool->system_calls,
    };
    if (which >= XM_SPILLED_BYTES && which <= XM_STALL_NANOSECONDS)
        return evicting_counter(pool, which);
    if ((size_t)which >= COUNT_OF(counters)) {
        (void)REPORT(fail(XM_ERR_ARGUMENT, "%d is no counter of a pool", (int)which));
        return 0;
    }
    Latch *lock = (Latch *)&pool->lock;
    latch_lock(lock);
    size_t value = *counters[which];
    latch_unlock(lock);
    return value;
}

int xm_pool_dev_id(const XMem *pool) {
    return pool ? pool->traits.device->id : XM_NO_DEVICE;
}
