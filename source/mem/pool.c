/* Making and ending pools, and their counters. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "device/pinned.h"
#include "mem/pool_record.h"

static const size_t DEFAULT_STEP = 256;
static const size_t LEAST_STEP = 16;
static const size_t GREATEST_STEP = 2 * MIB;

/* Fields that the caller does not know are zero, and those that this library does not know must be. */
static XStatus read_options(const XMemOptions *given, XMemOptions *options) {
    *options = (XMemOptions){0};
    if (!given)
        return XM_OK;
    if (given->struct_size < sizeof given->struct_size || given->struct_size > 4 * KIB)
        return fail(XM_ERR_ARGUMENT, "the options' struct_size is %zu: make them with XM_POOL_OPTIONS",
                    given->struct_size);
    memcpy(options, given, min_size(given->struct_size, sizeof *options));
    for (size_t i = sizeof *options; i < given->struct_size; i++)
        if (((const char *)given)[i] != 0)
            return fail(XM_ERR_UNSUPPORTED,
                        "the options set a field past the %zu bytes that this version knows",
                        sizeof *options);
    return XM_OK;
}

static XStatus check_pinning(void) {
    void *probe = NULL;
    TRY(pinned_allocate(device_host()->page, &probe));
    pinned_release(probe, device_host()->page);
    return XM_OK;
}

static XStatus check_kind(const Device *device, XMemKind kind) {
    if (kind != XM_PLAIN && kind != XM_PINNED && kind != XM_MANAGED)
        return fail(XM_ERR_ARGUMENT, "%d is no kind of memory", (int)kind);
    if (kind == XM_PLAIN || xm_gpu_count() == 0)
        return XM_OK;
    if (kind == XM_MANAGED)
        return fail(XM_ERR_UNSUPPORTED, "this version has no managed pools");
    if (!device_is_host(device))
        return fail(XM_ERR_ARGUMENT, "a pinned pool lies on XM_CPU, not on %s", device_name(device).text);
    return check_pinning();
}

static XStatus check_options(const Device *device, const XMemOptions *options) {
    size_t step = options->step;
    if (step != 0 && (!is_power_of_two(step) || step < LEAST_STEP || step > GREATEST_STEP))
        return fail(XM_ERR_ARGUMENT, "the step is %zu, and must be a power of two from %zu to %zu", step,
                    LEAST_STEP, GREATEST_STEP);
    if (options->spill_to)
        return fail(XM_ERR_UNSUPPORTED, "this version does not spill: leave spill_to NULL");
    return check_kind(device, options->kind);
}

static void destroy(XMem *pool) {
    pages_unreserve(&pool->pages);
    block_index_destroy(&pool->raw);
    heap_destroy(&pool->heap);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

static XMem *create(const Device *device, const XMemOptions *options) {
    XMem *pool = calloc(1, sizeof *pool);
    if (!pool) {
        (void)fail_records();
        return NULL;
    }
    pool->traits = (PoolTraits){.device = device,
                                .step = options->step ? options->step : DEFAULT_STEP,
                                .pinned = options->kind == XM_PINNED && xm_gpu_count() > 0};
    pool->limit = options->limit ? min_size(options->limit, device->capacity) : device->capacity;
    pthread_mutex_init(&pool->lock, NULL);
    if (growth_begin(pool) == XM_OK)
        return pool;
    destroy(pool);
    return NULL;
}

XMem *pool_default(const Device *device) {
    static XMem *_Atomic defaults[MAX_DEVICES];
    XMem *_Atomic *entry = &defaults[device_index(device)];
    XMem *known = *entry;
    if (known)
        return known;
    XMem *pool = create(device, &(XMemOptions){0});
    if (!pool)
        return NULL;
    pool->is_default = true;
    if (atomic_compare_exchange_strong(entry, &known, pool))
        return pool;
    destroy(pool);
    return known;
}

XMem *xm_pool(int dev_id) {
    const Device *device = device_find(dev_id);
    return REPORT_RESULT(device ? pool_default(device) : NULL);
}

XMem *xm_pool_new(int dev_id, const XMemOptions *options) {
    const Device *device = device_find(dev_id);
    XMemOptions known;
    bool valid = device && read_options(options, &known) == XM_OK && check_options(device, &known) == XM_OK;
    return REPORT_RESULT(valid ? create(device, &known) : NULL);
}

static XStatus trim(XMem *pool) {
    TRY(pending_wait_all(pool));
    growth_shed(pool, SIZE_MAX);
    return XM_OK;
}

XStatus xm_pool_trim(XMem *pool) {
    if (!pool)
        return MISSING();
    pthread_mutex_lock(&pool->lock);
    XStatus status = trim(pool);
    pthread_mutex_unlock(&pool->lock);
    return REPORT(status);
}

static XStatus check_unused(const XMem *pool) {
    if (pool->is_default)
        return fail(XM_ERR_ARGUMENT, "the default pool of %s belongs to the library; xm_pool_trim empties it",
                    device_name(pool->traits.device).text);
    if (pool->live_blocks + pool->empty_blocks > 0)
        return fail(XM_ERR_IN_USE, "%zu blocks of %zu bytes in all still live in the pool",
                    pool->live_blocks + pool->empty_blocks, pool->live_bytes);
    return XM_OK;
}

XStatus xm_pool_free(XMem *pool) {
    if (!pool)
        return MISSING();
    pthread_mutex_lock(&pool->lock);
    XStatus status = check_unused(pool);
    if (status == XM_OK)
        status = trim(pool);
    pthread_mutex_unlock(&pool->lock);
    if (status == XM_OK)
        destroy(pool);
    return REPORT(status);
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
    if ((size_t)which >= COUNT_OF(counters)) {
        (void)REPORT(fail(XM_ERR_ARGUMENT, "%d is no counter of a pool", (int)which));
        return 0;
    }
    pthread_mutex_t *lock = (pthread_mutex_t *)&pool->lock;
    pthread_mutex_lock(lock);
    size_t value = *counters[which];
    pthread_mutex_unlock(lock);
    return value;
}

int xm_pool_dev_id(const XMem *pool) {
    return pool ? pool->traits.device->id : XM_NO_DEVICE;
}
